"""Analysis of a model: its error surface, its Bayesian evidence, and the margin of its data."""
