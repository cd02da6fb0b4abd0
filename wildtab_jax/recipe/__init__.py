"""The recommended predictor: a blend of the search's runs, chosen on validation rows alone."""
