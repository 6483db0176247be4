"""Errors, digests, storage, the cache and text: what every layer uses."""
