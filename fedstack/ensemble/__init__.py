"""Folds, and the models that combine the base learners."""
