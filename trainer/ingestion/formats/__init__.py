"""Input formats: each is read into a `SourceTable`. `sources` detects the format and calls its reader."""
