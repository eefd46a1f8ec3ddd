"""Checks a workload against the benchmark's. See docs/reference/conformance.md."""
