"""A trial: clock, loop, tuning, seeds, checkpoints and logs; and loading a submission."""
