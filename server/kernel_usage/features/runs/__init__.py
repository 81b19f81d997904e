"""`wait_run`, `cancel_run` and `storage`."""
