"""The HTTP server: connections, resource limits, middleware, and the fast path for common list requests."""
