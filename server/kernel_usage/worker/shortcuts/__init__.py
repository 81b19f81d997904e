"""Quicker ways to compile the candidates of a trial. Each must first pass a check."""
