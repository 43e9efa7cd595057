"""Label tables: their cells and columns, and the images and regions that they name."""
