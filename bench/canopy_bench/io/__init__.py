"""Readers of users' tables, labels, imagery and maps."""
