"""Lists and their explanations as JSON."""
