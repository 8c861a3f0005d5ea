"""The kernels of ONNX's operators, with one file for each family."""
