"""Chooses hyperparameters: search spaces, Halton points, and the adaptive search."""
