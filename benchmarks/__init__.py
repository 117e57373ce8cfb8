"""Benchmarks of sts_sdk beside its peers, for Linux. Run them with scripts/bench."""
