"""Published maps, sampled at the labels."""
