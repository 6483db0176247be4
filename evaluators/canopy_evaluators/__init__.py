"""This package measures the accuracy, calibration and cost of predictions with uncertainty."""
