"""A kernel's loops: what they issue, where they wait, and how their lanes meet memory."""
