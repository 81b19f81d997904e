"""Relays compiles between a worker and a Dask cluster. See `model/cluster.py` for the messages."""
