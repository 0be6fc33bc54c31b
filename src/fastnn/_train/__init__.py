"""Training as a function of a problem, settings and a back end. No scikit-learn here."""
