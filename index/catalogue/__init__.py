"""Products, their attributes, and their eligibility for lists."""
