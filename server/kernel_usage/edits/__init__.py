"""The edit that puts the remark flag into a checkout, with its journal and its guardian."""
