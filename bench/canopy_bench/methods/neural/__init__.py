"""Training a backbone once, then heads on it, and predicting with them."""
