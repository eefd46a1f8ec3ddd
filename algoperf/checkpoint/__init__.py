"""Saves a trial's state to a file and restores it, without pickling any code."""
