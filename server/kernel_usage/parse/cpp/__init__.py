"""C++ source as text: includes, declarations, instance lists and inline assembly."""
