"""What changed between two reports, by meaning. Nothing here imports torch."""
