"""The search loop, its samplers, its workers and the trial store."""
