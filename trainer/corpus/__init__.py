"""The sharded training corpus, and the tables that are aggregated over its shards."""
