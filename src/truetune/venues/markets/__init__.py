"""Prediction markets and fixed-odds bets: contracts that pay from 0 to 1 when their market settles."""
