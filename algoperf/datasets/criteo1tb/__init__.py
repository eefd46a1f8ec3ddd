"""Criteo's Terabyte Click Logs. They are prepared as rows of the numbers that a model takes."""
