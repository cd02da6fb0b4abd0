"""What differs between training rows and others, and what that does to a model."""
