"""Persistent storage of versions and catalogues: backends, file formats, manifests and migrations."""
