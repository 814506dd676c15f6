"""The similarity model behind `/similar`, and its search."""
