"""`algoperf calibrate` runs a comparison's target search alone, and records the result."""
