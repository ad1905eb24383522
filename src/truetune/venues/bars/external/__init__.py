"""Backtests that people already own: their engine does the fills, and truetune the search and the verdict."""
