"""Studies, run folders and records: the parts put together."""
