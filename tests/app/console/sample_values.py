"""Catalogue values that the `console_store` fixture writes and the browser tests expect."""

XSS_TITLE = "<script>alert(1)</script><img src=x onerror=alert(2)>"
IMAGE_DATA_URL = "data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9'/>"
