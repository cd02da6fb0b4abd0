"""How `wildtab fit` and a search's `recommended` are built. docs/fit.md explains the method."""

# Stored with what it builds. Version 1 blended a search's own runs.
VERSION = 2
