"""Published maps."""
