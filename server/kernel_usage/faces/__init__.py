"""The command line, the MCP server and the Python functions. Each is thin."""
