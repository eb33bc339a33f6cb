"""Classifiers over topic proportions or word weights, one file each. `base.Classifier` is what they share."""
