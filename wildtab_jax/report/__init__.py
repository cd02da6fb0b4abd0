"""From a workdir's records to tables. Nothing here trains or needs the data."""
