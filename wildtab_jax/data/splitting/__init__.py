"""Which rows train, validate and test, and the domains within each split."""
