"""Betfair stream files, turned into tapes."""
