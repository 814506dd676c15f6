"""Export a version's vectors and lists in formats that other tools read."""
