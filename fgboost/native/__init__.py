"""What the Numba kernels stand on: compilation, machine instructions and threads."""
