"""Tries a submission on a CPU, before any GPU time is spent. docs/check.md lists the checks."""
