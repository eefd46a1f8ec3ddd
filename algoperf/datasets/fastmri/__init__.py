"""The fastmri data set."""
