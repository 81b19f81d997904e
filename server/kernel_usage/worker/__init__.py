"""The part that runs where the compiler is, on this machine or in a container.

Its source is sent to that Python over a pipe, so it imports only `files`, `model`, `isa`, `parse`
and the standard library of Python 3.8.
"""
