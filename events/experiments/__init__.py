"""A/B experiments: design, arm assignment, conversion windows, statistics and reports."""
