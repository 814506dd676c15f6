"""Stock and status flags, and the availability that follows from them."""
