"""What the stored runs say: which is chosen, how each scored, and the verdict."""
