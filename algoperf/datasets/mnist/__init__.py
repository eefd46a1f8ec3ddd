"""The mnist data set."""
