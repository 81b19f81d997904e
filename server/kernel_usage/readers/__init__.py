"""Turns any file or folder into evidence about kernels. `registry.py` lists the readers."""
