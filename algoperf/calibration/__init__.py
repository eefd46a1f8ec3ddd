"""Sets a workload's mini target and budget from trials of the baseline."""
