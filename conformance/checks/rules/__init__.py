"""One file per rule. Each defines `RULE`, and its file name is the name of its check."""
