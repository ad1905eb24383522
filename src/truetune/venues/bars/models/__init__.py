"""Strategies that fit a model: features and a label in, a forecast out, and a policy that trades it."""
