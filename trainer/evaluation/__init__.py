"""Offline evaluation: holdout splits, test cases, metrics and baselines."""
