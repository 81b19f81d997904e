"""Live registers, and where their values come from. A worker needs none of this."""
