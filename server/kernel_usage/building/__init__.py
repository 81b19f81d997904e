"""The caller's side of a build: the checkout, checked settings and the worker's project."""
