"""The tools for a checkout, a container, a GPU and the remark flag."""
