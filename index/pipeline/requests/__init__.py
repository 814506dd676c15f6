"""Request types: the list kinds, their options, and batches of requests."""
