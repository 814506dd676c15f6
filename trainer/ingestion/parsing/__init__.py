"""The source table type, and the parsers of column names, numbers and dates."""
