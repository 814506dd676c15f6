"""Merchandising rules (pin, block, boost and bury), and the document that stores manual overrides."""
