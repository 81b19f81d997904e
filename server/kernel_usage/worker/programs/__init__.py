"""Builds the host side of a program with a stand-in for the HIP runtime, and runs it.

The stand-in hands each call that concerns the GPU to the worker, which passes it on to the product.
The emulator is there, since the worker has no numpy.
"""
