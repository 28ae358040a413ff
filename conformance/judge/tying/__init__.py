"""From a node to the calls of the eager run that it came from."""
