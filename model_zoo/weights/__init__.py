"""Reading weight files, and fitting them to a network."""
