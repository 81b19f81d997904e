"""What-ifs that need no build: `occupancy` and `lds_budget`."""
