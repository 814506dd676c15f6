"""Sources of list entries. `registry.py` maps the names in `ListKind.source_names` to them."""
