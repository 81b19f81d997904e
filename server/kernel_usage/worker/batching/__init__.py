"""Lets units that begin with the same headers share one run of the compiler's front end."""
