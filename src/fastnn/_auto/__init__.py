"""AutoMLP: reading the columns of a table, one recipe, and an ensemble."""
