"""The batch stream, the store of prepared data, and downloads. NumPy only."""
