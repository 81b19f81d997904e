"""What every other layer shares. Standard library only, Python 3.8: it also runs in containers."""
