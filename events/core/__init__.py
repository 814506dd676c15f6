"""Event rows, hashed ids, settings and the accounting rules."""
