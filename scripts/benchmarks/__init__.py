"""The cases of scripts/benchmark."""
