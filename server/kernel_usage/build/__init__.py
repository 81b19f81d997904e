"""This side of a build: checked settings, the session with the worker, and the flag edit."""
