"""Writing down the torch calls of an eager run, so that they can run again without the model."""
