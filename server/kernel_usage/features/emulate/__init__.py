"""`emulate`: runs a program with its kernels on the emulator, and judges how that went."""
