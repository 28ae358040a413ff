"""Running cells, in processes that cannot harm the one that asked."""
