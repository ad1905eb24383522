"""Options on daily bars, priced from a volatility index or a proxy for one."""
