"""All use of torch. Everything that leaves this package is plain data."""
