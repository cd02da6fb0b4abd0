"""Carrying out a plan. This is the only place where training meets the disk."""
