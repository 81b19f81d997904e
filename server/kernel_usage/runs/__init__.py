"""Stored runs, and the background jobs that fill them in."""
