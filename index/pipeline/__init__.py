"""The list pipeline: a request is resolved, executed against the entry sources, reranked and serialized."""
