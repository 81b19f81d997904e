"""Sees what a step really reads, so that it runs again when that changes, and only then."""
