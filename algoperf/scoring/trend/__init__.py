"""The results of a trend: how a speed-up changes from one rung to the next."""
