"""What each lane of a workgroup holds and where it points, as far as the code alone tells."""
