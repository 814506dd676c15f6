"""Schema inference: map columns to roles, and expand rows to one item each. See `inference.infer_schema`."""
