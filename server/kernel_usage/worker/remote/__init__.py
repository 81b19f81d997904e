"""Compiles on other machines: the worker's side and the nodes' side of `model/cluster.py`."""
