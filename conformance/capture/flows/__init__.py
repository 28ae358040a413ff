"""A user's own toolchain: what its steps yield, and how that is run."""
