"""The checkout, and the machine on which commands run: this one, or a Docker container."""
