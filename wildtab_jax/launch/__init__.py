"""The slices of a search, as a Slurm array or as local processes."""
