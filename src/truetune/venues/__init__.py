"""The kinds of market. Each supplies its data, signals, simulator and null model, under the same file names."""
