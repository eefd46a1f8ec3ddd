"""The verdict and the report of a comparison that tuned adaptively, and then confirmed."""
