"""Encode and clean order rows, and group them into sentences. `reader.read_events` is the entry point."""
