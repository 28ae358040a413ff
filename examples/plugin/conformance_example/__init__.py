"""An example of each way to extend fx-conformance."""
