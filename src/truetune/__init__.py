"""Tune a trading strategy for the policy you really trade, and learn whether the result is real."""
