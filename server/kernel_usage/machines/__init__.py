"""Where a worker runs: this machine or a Docker container."""
