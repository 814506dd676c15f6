"""Errors, settings, parameter types and caches that every other package uses."""
