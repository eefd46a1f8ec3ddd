"""The wmt data set."""
