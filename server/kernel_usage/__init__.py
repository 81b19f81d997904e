"""Resource usage of GPU kernels. Use it through `kernel-usage`; no module here is public."""
