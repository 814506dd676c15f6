"""Builds the tables behind the ranker's signals from the orders, and fits the ranker's network."""
