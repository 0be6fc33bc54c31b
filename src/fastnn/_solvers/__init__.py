"""The ways to train a network. They know arrays and losses, and nothing of scikit-learn."""
