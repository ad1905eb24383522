"""Prediction markets in plain Python calls: thin fronts on the search, the cost model and the record."""
