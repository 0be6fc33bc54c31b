"""The estimators: scikit-learn's conventions on top of the network and the solvers."""
