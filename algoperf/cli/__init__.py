"""Flags and output, and nothing else."""
