"""The one edit that may be made in a checkout, with its journal and its guardian."""
