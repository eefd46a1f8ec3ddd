"""A run and its trials: the runner, the trial loop, the clock, the budget and the evals."""
