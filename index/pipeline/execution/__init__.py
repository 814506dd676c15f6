"""`ListExecutor`, which answers a request with a fused kernel or with the general steps, and its batched form."""
