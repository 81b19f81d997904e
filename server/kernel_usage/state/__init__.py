"""Where state is kept on this machine, and which process owns it."""
