"""Parsers of what compilers and build tools write."""
