"""Access to the event log of one store: its database, hasher, bindings and erasures."""
