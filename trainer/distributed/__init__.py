"""Distributed training on Ray, which handles scheduling, data transfer and restarts."""
