"""Paper trading: a journal of what a tuned strategy decides on new data. It never places an order."""
