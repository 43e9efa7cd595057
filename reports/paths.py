"""How names become parts of a path in a run's folder."""

from urllib.parse import quote


def file_name(text: str) -> str:
    """A user's name as one harmless part of a path, on any system."""
    name = "".join(c if c.isalnum() or c in " -_.()+," else quote(c, safe="") for c in text)
    return name.replace(".", "%2E") if not name.strip(".") else name
