"""Quicker ways to compile the sides of a trial. Each module says why its way keeps the result."""
