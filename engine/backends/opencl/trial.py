"""A trial launch on one device, run as a script in a child process because a broken driver may abort its caller.

Prints whether the device works directly in host memory.
"""

import sys

import numpy as np
import pyopencl as cl

SOURCE = "__kernel void twice(__global float *x) { x[get_global_id(0)] *= 2; }"
PAGE = 4096


def shares_host_memory(device: cl.Device) -> bool:
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    kernel = cl.Kernel(cl.Program(context, SOURCE).build(), "twice")
    padded = np.ones(2 * PAGE, np.float32)
    start = -padded.ctypes.data % PAGE // padded.itemsize
    values = padded[start : start + PAGE]
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=values)
    kernel(queue, values.shape, (1,), buffer).wait()
    shared = bool(device.type & cl.device_type.CPU) and bool((values == 2).all())
    result = np.empty_like(values)
    cl.enqueue_copy(queue, result, buffer)
    if not (result == 2).all():
        sys.exit("a trial kernel computed the wrong result")
    return shared


if __name__ == "__main__":
    platform, position = map(int, sys.argv[1:])
    try:
        print("shared" if shares_host_memory(cl.get_platforms()[platform].get_devices()[position]) else "separate")
    except cl.Error as error:
        sys.exit(str(error))
