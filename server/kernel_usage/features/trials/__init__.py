"""`try_flags` and `try_edit`: candidates, compiled and compared with a baseline."""
