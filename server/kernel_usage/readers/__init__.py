"""Any evidence to kernels. `by_content.read_file` picks the reader."""
