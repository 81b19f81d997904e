"""`check_budget`: the file, the audit and the update."""
