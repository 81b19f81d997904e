"""Places where a kernel may compute with a wrong value, found from its instructions."""
