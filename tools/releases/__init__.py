"""Record the snapshots of torch's releases, and watch for new ones."""
