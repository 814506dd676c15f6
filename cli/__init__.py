"""The `item2vec` command-line interface: option parsing, commands and output formatting."""
