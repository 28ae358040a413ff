"""Better or worse? What changed between two reports, or since a cell's snapshot, by meaning."""
