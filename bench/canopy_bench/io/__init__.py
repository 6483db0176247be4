"""Readers of users' files, with a folder for each kind. The modules beside the folders serve several of them."""
