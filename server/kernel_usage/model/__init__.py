"""What every part speaks: kernels, GPUs, units, compiles, the worker protocol and errors."""
