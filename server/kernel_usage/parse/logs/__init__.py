"""Build logs: LLVM's remarks, diagnostics, and the steps of Ninja and Make."""
