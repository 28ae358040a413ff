"""Watch for new releases of torch."""
