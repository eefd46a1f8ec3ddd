"""Starts worker processes: a launcher for the ranks of a run, and a pool for independent jobs."""
