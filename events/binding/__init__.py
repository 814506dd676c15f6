"""Which user secret and which event log a store is bound to."""
