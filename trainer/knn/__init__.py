"""Batched maximum inner product search: a tile of queries is scored against a panel of vectors in SIMD registers."""
