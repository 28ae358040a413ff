"""Where each node comes from, and whose code gave it its metadata, observed while graphs are built.

A pipeline *freezes* a graph at each stage: it copies the nodes into plain data, and each gets an
id. A node's *parents* are the frozen nodes that it was made from. Its *authors* are the code that
made it, and the code that last changed each field; one of them is the culprit of a finding.

- `observer` hooks FX and autograd, and sees nodes being created, copied, retraced and erased.
- `descent` keeps each live node's history, and works out what a pass's new nodes replace.
- `authors`, `editors` and `culprits` name the code at work, and `changes` the fields it changed.
- `sources` finds the node that an entry of `from_node` names.
- `saving` carries the history through `torch.export.save` and `load`.

What always holds:

- Lineage is kept beside the graph. Nothing here adds to a node or to its `meta`.
- Every hook calls the function that it wraps, and returns its result.
- Parents never come from `meta`, which is what is under test. It is read only to find authors
  and named sources.
"""
