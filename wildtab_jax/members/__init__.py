"""The kinds of model that the recipe blends, and the view of the rows that they share."""
