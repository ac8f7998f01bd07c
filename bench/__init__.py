"""Benchmarks against other libraries. Run `python -m bench --help`."""
