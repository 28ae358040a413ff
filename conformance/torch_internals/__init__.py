"""What the harness needs of torch beyond its public API. A new release of torch is mended here."""
