"""`compare` and `compare_compile_time`: pairing kernels, and the verdict."""
