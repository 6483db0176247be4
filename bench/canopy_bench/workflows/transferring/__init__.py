"""`bench transfer`."""
