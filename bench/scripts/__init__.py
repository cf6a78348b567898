"""Users' scripts on the Python package, which the rows run."""
