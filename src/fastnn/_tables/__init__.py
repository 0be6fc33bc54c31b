"""From raw tables to the inputs of a network."""
