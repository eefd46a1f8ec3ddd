"""A run's identity, and the writing and reading of its files."""
