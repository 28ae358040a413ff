"""Where each node comes from, observed while its graph is built."""
