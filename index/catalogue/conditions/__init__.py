"""Conditions on attributes, for filters and rules."""
