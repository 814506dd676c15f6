"""The components of a serving worker: the log writer, the log consumer, and the caches of recent activity."""
