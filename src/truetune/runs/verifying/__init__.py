"""A verdict on results that were made elsewhere: a backtest's export, or a record of real trading."""
