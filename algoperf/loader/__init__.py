"""Finds and imports a submission, including one that was written for older rules."""
