"""The ogbg data set."""
