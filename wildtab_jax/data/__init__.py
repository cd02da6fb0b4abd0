"""From files to the five splits, as arrays."""
