"""Storefront integration: the web component, the Shopify webhook, and the demo shop."""
