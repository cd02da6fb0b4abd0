"""From a config and its data to the runs of a search."""
