"""These see which registers and bytes each instruction touches, and know nothing of opcodes."""
