"""Betting exchanges: Betfair streams, order matching and strategies that act on each update."""
