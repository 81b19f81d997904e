"""The command line face: each tool of the catalog as a subcommand."""
