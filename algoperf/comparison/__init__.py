"""Many trials: what a comparison consists of, and running it here or on Slurm."""
