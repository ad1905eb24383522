"""Real end-of-day option quotes."""
