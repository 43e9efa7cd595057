"""Each module sets a document in one format, and decides nothing about its content."""
