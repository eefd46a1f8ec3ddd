"""The imagenet data set."""
