"""A pytest plugin that puts fastnn's estimators in place of scikit-learn's."""

import sklearn.linear_model
import sklearn.neural_network

import fastnn

sklearn.linear_model.Perceptron = fastnn.Perceptron
sklearn.neural_network.MLPClassifier = fastnn.MLPClassifier
sklearn.neural_network.MLPRegressor = fastnn.MLPRegressor
