"""Running one cell, in a process that cannot harm the one that asked."""
