"""Which frozen nodes each live FX node descends from. None of it is read from `meta`."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import fx

from conformance.data.trace import Author, Parent
from conformance.lineage.changes import CHECKS, carries_provenance, differing, fields

Parents = frozenset[Parent]

_ids = itertools.count(1)


@dataclass(eq=False, slots=True)
class Record:
    """What has happened to a node since it was last frozen."""

    target: Any
    arguments: Any  # as last seen; a change shows that one input has taken another's place
    parents: Parents = frozenset()
    derived: str = ""
    authors: dict[str, Author] = field(default_factory=dict)  # never edited, so copies share it
    inserter: Author | None = None  # who put it into its graph, if another made what it copies
    fields: Any = None  # its metadata as last seen
    replaced: bool = False  # another node has taken its place


class Descent:
    """A pass shows what a new node stands for by handing it the users of an old one."""

    def __init__(self) -> None:
        self._records: dict[fx.Node, Record] = {}
        self._unsettled: set[fx.Graph] = set()
        self._handovers: dict[fx.Graph, list[tuple[fx.Node, fx.Node, fx.Node]]] = {}

    def of(self, node: fx.Node) -> Record:
        record = self._records.get(node)
        if record is None:
            record = self._records[node] = Record(node.target, (node.args, node.kwargs))
        return record

    def knows(self, node: fx.Node) -> bool:
        return node in self._records

    def made(self, node: fx.Node, parents: Parents, derived: str) -> Record:
        record = self.of(node)
        record.parents, record.derived = parents, derived if parents else ""
        if not parents and node.op != "placeholder":
            self._unsettled.add(node.graph)
        return record

    def copied(self, copy: fx.Node, original: fx.Node) -> Record:
        """A copy that reads a new node in place of its original's input hands that one over."""
        record = self.made(copy, self.of(original).parents, "copied")
        if copy.graph in self._unsettled and record.parents:
            self._compare(copy, (original.args, original.kwargs))
        return record

    def erasing(self, node: fx.Node) -> None:
        self._notice_edits(node)
        self._unsettled.add(node.graph)

    def bypassing(self, replace_uses: Any, /, old: fx.Node, *args: Any, **kwargs: Any) -> Any:
        """Or a node that is later put before one of these users would seem to replace `old`."""
        users = replace_uses(old, *args, **kwargs)
        new = args[0] if args else kwargs["replace_with"]
        for user in users if isinstance(new, fx.Node) and self.of(new).parents else ():
            self._notice_edits(user)
        return users

    def review(self, nodes: Iterable[fx.Node], author: Author | None) -> None:
        """Put the fields that have changed since the last review down to `author`."""
        for node in nodes:
            record, now = self.of(node), fields(node)
            by = author or record.inserter  # outside any pass, only its copier has had it
            if by and record.fields is not None and now != record.fields:
                record.authors = record.authors | dict.fromkeys(differing(now, record.fields), by)
            record.fields = now

    def freeze(self, node: fx.Node) -> tuple[int, Record]:
        """An id for the node as it is now, and its past. What follows descends from that id."""
        past, number = self.of(node), next(_ids)
        self.identify(node, number)
        return number, past

    def identify(self, node: fx.Node, number: int) -> None:
        arguments = node.args, node.kwargs
        self._records[node] = Record(node.target, arguments, frozenset([Parent(number)]), "kept")

    def settle(self, graph: fx.Graph, *, even_if_quiet: bool = False) -> None:
        """Give the nodes that passes have put into this graph their parents."""
        if graph not in self._unsettled and not even_if_quiet:
            return
        self._unsettled.discard(graph)
        for node in graph.nodes:
            self._notice_edits(node)
        handovers = self._handovers.pop(graph, [])
        heirs = {new for _, new, _ in handovers if not self.of(new).parents}
        helpers: set[fx.Node] = set()
        # What was put before a new node needs that node's parents, which it gets later.
        early = [each for each in handovers if not self.of(each[2]).parents]
        for old, new, user in (*handovers, *early):
            if new in heirs:
                self._inherit(old, new, user, heirs, helpers)
            elif new.target is old.target:  # a duplicate, for which the survivor now stands
                self.of(new).parents |= self.of(old).parents
            elif old in new.all_input_nodes and self.of(new).derived == "replaced":
                self.of(new).parents |= self.of(user).parents  # inserted for one more user

    def _notice_edits(self, node: fx.Node) -> None:
        record = self.of(node)
        args, kwargs = record.arguments
        if node.args is args and node.kwargs is kwargs:
            return
        if node.target is not record.target:  # rewritten in place, perhaps into a fused op
            gone = [each for each in _nodes(record.arguments) if not each.users]
            record.parents |= self._parents_of(self._with_absorbed(gone))
        self._compare(node, record.arguments)
        record.target, record.arguments = node.target, (node.args, node.kwargs)

    def _compare(self, user: fx.Node, former: Any) -> None:
        before, after = _nodes(former), _nodes((user.args, user.kwargs))
        pairs: Iterable[tuple[fx.Node, fx.Node]] = zip(before, after, strict=False)
        if len(before) != len(after):
            lost, gained = set(before) - set(after), set(after) - set(before)
            pairs = itertools.product(lost, gained)
        for old, new in pairs:
            is_copy = old.graph is not new.graph and self.of(new).parents
            if old is not new and new.op != "placeholder" and not is_copy:
                self.of(old).replaced = True
                self._handovers.setdefault(user.graph, []).append((old, new, user))

    def _inherit(
        self, old: fx.Node, new: fx.Node, user: fx.Node, heirs: set[fx.Node], helpers: set[fx.Node]
    ) -> None:
        """`new` stands for `old`, and so do the other new nodes that compute it."""
        group = [new, *self._new_producers(new, heirs, helpers)]
        is_between = any(old in each.all_input_nodes for each in group)
        gone = [old] if is_between else self._with_absorbed([old])
        gone = gone if old.op != "placeholder" else []
        parents = self._parents_of(gone)
        prepares = new.op.startswith("call") and not old.op.startswith("call")  # a weight, say
        if prepares or is_between:
            parents |= self.of(user).parents
        for node in group if parents else ():
            record = self.of(node)
            record.parents, record.derived = record.parents | parents, "replaced"
            if record.inserter:
                record.authors = record.authors | {"node": record.inserter}
            if gone and (fields(node) or not is_between):  # it has taken something from them
                record.authors = self._earlier_authors(node, old, gone) | record.authors

    def _earlier_authors(
        self, node: fx.Node, old: fx.Node, gone: list[fx.Node]
    ) -> dict[str, Author]:
        """A field is not the pass's doing if all that it replaces had it so, or another set it."""
        authors, ours = self.of(old).authors, fields(node)
        kept = set(CHECKS).difference(*(differing(ours, fields(each)) for each in gone))
        kept |= (CHECKS & authors.keys()) - differing(ours, fields(old))
        if "provenance" in authors and carries_provenance(node, old):
            kept.add("provenance")
        return {check: by for check in kept if (by := authors.get(check, authors.get("node")))}

    def _parents_of(self, nodes: list[fx.Node]) -> Parents:
        return frozenset().union(*(self.of(each).parents for each in nodes))

    def _new_producers(
        self, node: fx.Node, heirs: set[fx.Node], helpers: set[fx.Node]
    ) -> Iterator[fx.Node]:
        pending, seen = [node], {node}
        while pending:
            for each in _nodes(self.of(pending.pop()).arguments):
                is_new = each in helpers or not self.of(each).parents
                if is_new and each not in seen and each not in heirs and each.op != "placeholder":
                    seen.add(each)
                    helpers.add(each)
                    pending.append(each)
                    yield each

    def _with_absorbed(self, nodes: list[fx.Node]) -> list[fx.Node]:
        """These, and the nodes that fed only them and have no heir."""
        pending, seen = list(nodes), set(nodes)
        while pending:
            for each in _nodes(self.of(pending.pop()).arguments):
                unused = seen.issuperset(each.users) and each.op != "placeholder"
                if unused and each not in seen and not self.of(each).replaced:
                    seen.add(each)
                    pending.append(each)
        return list(seen)


def _nodes(arguments: Any) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.node.map_arg(arguments, found.append)
    return found
