"""The librispeech data set."""
