"""Building blocks of the Numba kernels: compilation, SIMD, top-k, bfloat16, strings and threads."""
