"""Fitting the similarity model behind `/similar`, from a version's trained vectors and the products' attributes."""
