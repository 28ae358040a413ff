"""One file per pipeline. Each defines `PIPELINE`, and its file name is its name."""
