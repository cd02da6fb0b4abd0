"""What XLA makes of the paper's searches on a GPU, found without one."""
