"""From image and mask files to the square arrays that models and metrics read."""
