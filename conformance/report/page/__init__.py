"""The HTML page: what it shows of a cell, as plain data, beside the files that draw it."""
