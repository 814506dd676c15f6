"""Terms, title search and fee titles."""
