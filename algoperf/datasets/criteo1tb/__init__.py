"""The criteo1tb data set."""
