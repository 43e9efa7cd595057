"""Training a classifier: recipes, augmentation and the loop."""
