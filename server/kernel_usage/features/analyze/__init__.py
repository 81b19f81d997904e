"""`analyze`, `build` and `list_targets`: the tools that compile a target."""
