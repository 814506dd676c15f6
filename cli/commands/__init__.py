"""The commands, grouped by topic. Each imports heavy modules only when it runs, so that `--help` is fast."""
