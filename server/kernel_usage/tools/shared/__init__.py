"""What several tools have in common."""
