"""Text for an article: a methods paragraph and its bibliography."""
