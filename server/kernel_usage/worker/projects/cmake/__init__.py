"""CMake projects: configures as little of one as a question needs, and reads what CMake wrote."""
