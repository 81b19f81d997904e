"""A kernel's template parameters: their names, and the text that gives them their values."""
