"""Logs in, times out. It reads only definitions and logs, and needs no ML framework."""
