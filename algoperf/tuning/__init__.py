"""The adaptive search for an algorithm's hyperparameters. docs/compare.md describes it."""
