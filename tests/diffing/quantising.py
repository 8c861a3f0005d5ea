"""onnxruntime as the oracle of a repair: its own quantiser, and its own runs."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self._samples = iter(samples)

    def get_next(self):
        return next(self._samples, None)


def quantised(data, samples=None, exclude=(), **options):
    """Statically with `samples` to calibrate on, and dynamically without."""
    logging.disable(logging.WARNING)  # it advises pre-processing on every call
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, copy = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            source.write_bytes(data)
            if samples is None:
                quantization.quantize_dynamic(source, copy, nodes_to_exclude=list(exclude), **options)
            else:
                quantization.quantize_static(source, copy, _Samples(samples), nodes_to_exclude=list(exclude), **options)
            return onnx.load(copy).SerializeToString()
    finally:
        logging.disable(logging.NOTSET)


def first_outputs(data, samples):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(data, options)
    return [session.run(None, sample)[0].astype(np.float64) for sample in samples]


def sqnr_db(original, copy, samples, part=...):
    """Of the first output, or of a part of it."""
    pairs = list(zip(first_outputs(original, samples), first_outputs(copy, samples), strict=True))
    noise = sum(np.sum((x - y)[part] ** 2) for x, y in pairs)
    return 10 * np.log10(sum(np.sum(x[part] ** 2) for x, _ in pairs) / noise) if noise else np.inf
