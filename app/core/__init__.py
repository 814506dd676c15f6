"""The service object, its settings, authentication, error responses and request metrics."""
