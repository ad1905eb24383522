"""Prediction markets in plain Python calls: thin fronts on `tune` and `backtest`."""
