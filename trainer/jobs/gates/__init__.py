"""Checks that a version or a catalogue must pass before it is published."""
