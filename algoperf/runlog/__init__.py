"""What a run records about itself, as its writers and all its readers understand it."""
