"""Tests on a short trial whether a submission resumes exactly."""
