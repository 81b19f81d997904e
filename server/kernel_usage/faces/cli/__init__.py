"""The command line: each tool as a subcommand."""
