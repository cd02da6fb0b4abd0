"""Models that another library fits. Those are slow to import, so each is imported when used."""
