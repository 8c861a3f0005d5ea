"""The means of writing kernels: index arithmetic, a C writer, and the shapes that suit a device."""
