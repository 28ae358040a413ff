"""What any program has: errors, files and entry points."""
