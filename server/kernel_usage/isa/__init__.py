"""GPU instructions, and what is counted from them."""
