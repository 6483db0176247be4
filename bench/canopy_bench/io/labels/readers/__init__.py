"""One module for each kind of label file, which gives it as a `Source`. `opening.py` lists them."""
