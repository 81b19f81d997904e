"""Finds the units that are likely to make a kernel, from its name and the project's text."""
