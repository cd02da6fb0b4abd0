"""Files as people save them, into one table."""
