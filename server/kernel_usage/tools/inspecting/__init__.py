"""The parts of inspect_kernel: where it gets a kernel's code, and the rows that it answers with."""
