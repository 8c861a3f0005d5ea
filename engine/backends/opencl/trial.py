"""A trial launch on one device, run as a script in a child process because a broken driver may abort its caller.

Prints whether the device works directly in host memory; the width of the x86-64 vectors that it compiles for, or 0; and
`vnni` if it has AVX-512's dot products of bytes.
"""

import contextlib
import ctypes
import sys
from ctypes import c_int32, c_uint32, c_void_p

import numpy as np
import pyopencl as cl

SOURCE = """
#if !defined(__x86_64__) || !defined(__clang__)
#define X86_LANES 0
#elif defined(__AVX512BW__) && defined(__AVX512VL__)
#define X86_LANES 16
#elif defined(__AVX__)
#define X86_LANES 8
#else
#define X86_LANES 4
#endif
__kernel void twice(__global float *x) { x[get_global_id(0)] *= get_global_id(0) ? 2 : X86_LANES; }
"""
PAGE = 4096


def system_platforms() -> list[cl.Platform]:
    with contextlib.suppress(cl.Error):  # the loader raises an error when there are none
        return cl.get_platforms()
    return []


def load_platform(library: str) -> cl.Platform:
    """The platform of a driver that the system does not know, by the entry point that cl_khr_icd gives every driver.

    The ICD loader looks for drivers only once in a process, but it passes calls to any driver's objects.
    """
    find = ctypes.CDLL(library).clGetExtensionFunctionAddress
    find.restype = c_void_p
    platform = c_void_p()
    list_platforms = ctypes.CFUNCTYPE(c_int32, c_uint32, c_void_p, c_void_p)(find(b"clIcdGetPlatformIDsKHR"))
    if status := list_platforms(1, ctypes.byref(platform), None):
        raise OSError(f"{library} has no platform (OpenCL status {status})")
    # Since version 2 of the extension, a driver is handed the table of functions that the loader will call.
    # We give it its own table. Every OpenCL object begins with a pointer to that.
    if set_table := find(b"clIcdSetPlatformDispatchDataKHR"):
        table = ctypes.cast(platform, ctypes.POINTER(c_void_p))[0]
        ctypes.CFUNCTYPE(c_int32, c_void_p, c_void_p)(set_table)(platform, table)
    return cl.Platform.from_int_ptr(platform.value or 0)


def report(device: cl.Device) -> str:
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, SOURCE).build(), "twice")
    padded = np.ones(2 * PAGE, np.float32)
    start = -padded.ctypes.data % PAGE // padded.itemsize
    values = padded[start : start + PAGE]
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=values)
    kernel(queue, values.shape, (1,), buffer).wait()
    shared = bool(device.type & cl.device_type.CPU) and bool((values[1:] == 2).all())
    result = np.empty_like(values)
    cl.enqueue_copy(queue, result, buffer)
    if not (result[1:] == 2).all():
        sys.exit("a trial kernel computed the wrong result")
    lanes = int(result[0])
    return f"{'shared' if shared else 'separate'} {lanes} {'vnni' if lanes == 16 and has_vnni() else ''}"


def has_vnni() -> bool:
    """The processor is asked, since a driver that is older than it does not know all its features."""
    from llvmlite.binding import get_host_cpu_features

    return bool(get_host_cpu_features().get("avx512vnni"))


if __name__ == "__main__":
    platform, position = map(int, sys.argv[1:3])
    try:
        platforms = [*system_platforms(), *map(load_platform, sys.argv[3:])]
        print(report(platforms[platform].get_devices()[position]))
    except (cl.Error, OSError) as error:
        sys.exit(str(error))
