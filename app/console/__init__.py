"""The web console and its routes."""
