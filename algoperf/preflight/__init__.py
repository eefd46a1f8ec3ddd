"""Tries a submission on a CPU, before any GPU time is spent. See docs/reference/check.md."""
