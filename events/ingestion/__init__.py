"""Validation of incoming events and Shopify webhooks."""
