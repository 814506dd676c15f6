"""The jobs that modify a store, and the gates that validate their results."""
