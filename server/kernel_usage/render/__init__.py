"""Answers as terminal text, Markdown, CSV and HTML."""
