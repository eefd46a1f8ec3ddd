"""Logs in, scores and a report out. It reads only definitions and logs, with no ML framework."""
