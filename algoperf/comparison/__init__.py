"""Plans the trials of a comparison, and runs them on this machine or on Slurm."""
