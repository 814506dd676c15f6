"""Storage backends: a directory, or a bucket in an object store."""
