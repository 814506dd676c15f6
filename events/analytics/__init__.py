"""Results and training data from the event log."""
