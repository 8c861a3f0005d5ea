"""TFLite Micro: its kernels, its arena as Glassrun computes it, and trials in the real runtime."""
