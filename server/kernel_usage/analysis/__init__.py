"""Pure functions that explain and compare kernels."""
