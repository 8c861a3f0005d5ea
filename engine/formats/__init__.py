"""Readers and writers of ONNX, TFLite and Circle files."""
