"""Settings, sentences, progress reporting and memory estimates."""
