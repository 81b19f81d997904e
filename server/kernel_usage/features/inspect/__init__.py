"""`inspect_kernel`: live registers, source lines and the main loop of one kernel."""
