"""Timings and calibrations. `python -m benchmarks [NAME ...]` runs them."""
