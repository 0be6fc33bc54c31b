"""What the theory says of a network: its error surface, its evidence, its margin."""
