"""Accuracy, calibration and cost of predictions with uncertainty."""
