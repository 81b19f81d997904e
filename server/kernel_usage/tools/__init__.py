"""One module for each tool or close family of tools, with the types of its answers."""
