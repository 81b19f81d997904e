"""AMD assembly, disassembly and code objects."""
