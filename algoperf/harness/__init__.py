"""A run: its settings, the plan of its trials, and the runner that carries them out."""
