"""scikit-learn, which is also the reference that every result is checked against."""

from sklearn import linear_model, neural_network

from contenders.estimators import Estimators

TASKS = Estimators(neural_network, linear_model)
