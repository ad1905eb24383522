"""Fitting models fold by fold, for any venue. scikit-learn and LightGBM load only when a model is fitted."""
