"""Checks that a workload computes what the benchmark's does. See docs/conformance.md."""
