"""Views of a report. Each is derived from its JSON alone, and none imports torch."""
