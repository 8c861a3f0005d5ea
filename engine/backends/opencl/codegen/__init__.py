"""Tools for writing kernels: index arithmetic, a C writer, and the parameters that suit a device."""
