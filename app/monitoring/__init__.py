"""Health probes, the model status and Prometheus metrics."""
