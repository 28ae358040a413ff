"""Running torch's compilers, and recording each graph that they make, with its lineage."""
