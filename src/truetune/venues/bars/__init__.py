"""The price-bar venue: readers, indicators, the simulator and built-in strategies."""
