"""Past runs, and the registry of those that were promoted."""
