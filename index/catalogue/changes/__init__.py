"""Manual overrides of stock, attributes and products, which apply on top of the catalogue."""
