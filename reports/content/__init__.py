"""What a report says and shows, in no particular format."""
