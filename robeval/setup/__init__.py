"""Fits a model and its data together: the preprocessing, the class order, and the checks on both."""
