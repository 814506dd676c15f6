"""The `Recommender` and its components, which load snapshots, answer requests and store manual changes."""
