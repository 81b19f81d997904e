"""What every feature works out from kernel records: names, labels, copies and occupancy."""
