"""Finds the units that a difference from a revision reaches, without compiling any."""
