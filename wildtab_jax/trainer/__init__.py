"""One run's pure training step, and the compiled programs that apply it to many runs at once."""
