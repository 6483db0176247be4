"""Each command's options, declared once for the command line and for Python.

No module here imports anything heavy as it loads, so that `--help` answers at once.
"""
