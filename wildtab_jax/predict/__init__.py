"""Predictions for new rows, from a workdir or an export."""
