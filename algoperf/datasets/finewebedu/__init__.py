"""The finewebedu data set."""
