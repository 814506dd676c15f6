"""Retrieval without the ranker: similar items, best sellers, trending items and diversity reranking."""
