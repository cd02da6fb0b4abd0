"""The workdir. docs/workdir.md describes its format."""
