"""`report` and `parse_log`: findings, focuses, conditions and the lists of kernels."""
