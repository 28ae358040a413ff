"""Which nodes of the last recorded stage each live FX node descends from.

Recording a stage *freezes* its nodes: each gets an id. From then on, a live node has a `History`,
whose parents are such ids. It gets them in one of four ways:

1. `freeze` starts a new history, whose only parent is the node's own id.
2. A copy takes the parents of its original.
3. A node that is traced or differentiated takes those of the node that was running.
4. A node that a pass creates has none at first. The pass shows what it stands for by giving it the
   users of an old node.

`assign_parents` works out the fourth, before the graph is frozen, run or copied. A history holds
the node's arguments as last seen, and each that has changed is a `Rewiring`. For example:

    frozen                 after the pass           parents
    mm   = mm(x)           t     = t(x)             mm, add
    add  = add(mm)         addmm = addmm(t)         mm, add
    relu = relu(add)       relu  = relu(addmm)      relu

`relu` was rewired from `add` to `addmm`, so `addmm` replaces `add`. It also absorbs `mm`, which fed
only `add`. `t` is new, replaces nothing and helps to compute `addmm`, so it gets the same parents.

The other kinds of edit:

- A new node between an old one and its user takes the parents of both.
- Of two duplicates, the one that survives takes the parents of both.
- An old node that gets the users of another, as when a `clone` is removed, gains no parent. It
  only *stands in for* that node.
- A new call without users, such as an op that writes a buffer, gets no parents. It stands in for
  the erased users of its inputs.
- When a partition is inlined, a new node in the place of its input replaces the call whose result
  that input was given.

Invariants:

- A parent is the id of a frozen node, never a live node. So a chain of edits between two stages
  collapses into one step.
- `assign_parents` only adds parents. A node that no observed edit leads to has none.
- A placeholder never counts as the replacement of a node.
- Parents never depend on `meta`. It is read only to decide a field's author.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import fx

from conformance.capture.lineage.beside import BesideGraphs
from conformance.capture.lineage.changes import (
    Look,
    carries_provenance,
    checks_with_authors,
    comparable_meta,
    differing_fields,
    look_at,
)
from conformance.data.trace import Author, Parent, Role, SourceKey

Parents = frozenset[Parent]

_ids = itertools.count(1)


def number_apart() -> None:
    """Give a fork ids of its own, as a watch joins its graphs with those of its parent."""
    global _ids
    _ids = itertools.count(os.getpid() << 28)


@dataclass(frozen=True)
class Ancestry:
    """What a frozen graph hands down to the graphs that are made from it."""

    cell: str = ""  # a watch has one for each first graph
    source_key: SourceKey = "source_fn_stack"
    role: Role = "forward"
    inference: bool = False  # it is AOTAutograd's, and has no backward
    is_half: bool = False  # AOTAutograd has made it for a compiler
    nested_frame: bool = False


@dataclass(eq=False, slots=True)
class History:
    """What has happened to a node since it was last frozen. It holds no live node."""

    parents: Parents = frozenset()
    derived: str = ""  # how it came from them, as in `GraphNode`
    authors: dict[str, Author] = field(default_factory=dict)  # never edited, so copies share it
    inserter: Author | None = None  # who put it into its graph, if another made what it copies
    beside: frozenset[int] = frozenset()  # the parents that it was only put next to
    replaced: bool = False  # another node has taken its place
    # These outlast `freeze`. `GraphNode` explains the last two.
    ancestry: Ancestry | None = None
    called_graph: bool = False  # it has called a partition, which may be compiled by now
    decomposed_from: frozenset[str] = frozenset()
    stands_in_for: frozenset[int] = frozenset()

    def inherit(self, other: "History") -> None:
        """Take on the parts of another node's history that outlast `freeze`."""
        self.ancestry = self.ancestry or other.ancestry
        self.called_graph |= other.called_graph
        self.decomposed_from |= other.decomposed_from
        self.stands_in_for |= other.stands_in_for


@dataclass(slots=True)
class LastSeen:
    """A node as it was when we last looked. A change of an argument is a `Rewiring`."""

    target: Any
    arguments: Any
    meta: Look | None = None
    receives: fx.Node | None = None  # of a partition's input: the call whose result it is given


class Rewiring(NamedTuple):
    """`user` reads `new` where it used to read `old`."""

    old: fx.Node
    new: fx.Node
    user: fx.Node


@dataclass
class _GraphState:
    histories: dict[fx.Node, History] = field(default_factory=dict)
    last_seen: dict[fx.Node, LastSeen] = field(default_factory=dict)
    ancestry: Ancestry | None = None
    originals: set[History] = field(default_factory=set)  # of the copies that it has
    # What `assign_parents` has yet to work through.
    is_edited: bool = False
    erased_users: dict[fx.Node, list[fx.Node]] = field(default_factory=dict)
    rewirings: list[Rewiring] = field(default_factory=list)


class Descent:
    """The history of every live node that has been seen."""

    def __init__(self, *, names_authors: bool = True) -> None:
        self.names_authors = names_authors  # which takes most of the time
        self._graphs = BesideGraphs(_GraphState)

    def of(self, node: fx.Node) -> History:
        """Return the node's history, which is empty for a node that is seen for the first time."""
        state = self._graphs[node.graph]
        history = state.histories.get(node)
        if history is None:
            history = state.histories[node] = History()
            state.last_seen[node] = LastSeen(node.target, (node.args, node.kwargs))
        return history

    def last_seen(self, node: fx.Node) -> LastSeen:
        self.of(node)
        return self._graphs[node.graph].last_seen[node]

    def has_seen(self, graph: fx.Graph) -> bool:
        return graph in self._graphs

    def knows(self, node: fx.Node) -> bool:
        return node.graph in self._graphs and node in self._graphs[node.graph].histories

    def ancestry(self, graph: fx.Graph) -> Ancestry | None:
        """Return the ancestry of a graph that is frozen, or has a node from one that is."""
        return self._graphs[graph].ancestry if graph in self._graphs else None

    def forget(self, graph: fx.Graph | None = None) -> None:
        """Forget all about one graph, or about every graph."""
        if graph is None:
            self._graphs.clear()
        else:
            self._graphs.discard(graph)

    def forget_parents(self, graph: fx.Graph) -> None:
        """Make a graph a first one, whatever it was made from."""
        self.assign_parents(graph, force=True)
        for history in self._graphs[graph].histories.values():
            history.parents, history.derived, history.stands_in_for = frozenset(), "", frozenset()

    def made(
        self, node: fx.Node, parents: Parents, derived: str, ancestry: Ancestry | None = None
    ) -> History:
        """Set a new node's parents. Without any, it is left to `assign_parents`."""
        history, state = self.of(node), self._graphs[node.graph]
        state.ancestry = state.ancestry or ancestry
        if ancestry and state.ancestry and ancestry.cell != state.ancestry.cell:
            parents, ancestry = frozenset(), None  # it is from a template that was traced apart
        history.parents, history.derived = parents, derived if parents else ""
        history.ancestry = ancestry
        state.is_edited |= not parents and node.op != "placeholder"
        return history

    def copied(self, copy: fx.Node, original: fx.Node) -> History:
        """Give a copy the parents of its original.

        If it reads a new node in place of one of the original's inputs, that counts as a rewiring.
        """
        source = self.of(original)
        history = self.made(copy, source.parents, "copied", source.ancestry)
        self._graphs[copy.graph].originals.add(source)
        if history.ancestry is source.ancestry:
            history.beside = source.beside
            history.inherit(source)
        has_input = any(node.op == "placeholder" for node in copy.all_input_nodes)
        if (self._graphs[copy.graph].is_edited or has_input) and history.parents:
            self._note_rewirings(copy, (original.args, original.kwargs))
        return history

    def has_copy(self, original: fx.Node, graph: fx.Graph) -> bool:
        return self.of(original) in self._graphs[graph].originals

    def before_erase(self, node: fx.Node) -> None:
        """Note the node's last edits, while it still has its arguments."""
        self._notice_edits(node)
        state = self._graphs[node.graph]
        state.is_edited = True
        for source in node.all_input_nodes:
            state.erased_users.setdefault(source, []).append(node)

    def on_replace_all_uses(
        self, replace_uses: Any, /, old: fx.Node, *args: Any, **kwargs: Any
    ) -> Any:
        """Hook `replace_all_uses_with`, and note at once a rewiring to a node that has parents.

        Otherwise a node that is later put before one of these users would seem to replace `old`.
        """
        users = replace_uses(old, *args, **kwargs)
        new = args[0] if args else kwargs["replace_with"]
        for user in users if isinstance(new, fx.Node) and self.of(new).parents else ():
            self._notice_edits(user)
        return users

    def note_stand_in(self, replace_uses: Any, /, old: fx.Node, *args: Any, **kwargs: Any) -> Any:
        """Hook `replace_all_uses_with`, as a later rewiring of the same users hides this one."""
        new = args[0] if args else kwargs["replace_with"]
        if isinstance(new, fx.Node):
            self._stand_in(old, new)
        return replace_uses(old, *args, **kwargs)

    def _stand_in(self, old: fx.Node, new: fx.Node) -> None:
        replaced = self.of(old)
        self.of(new).stands_in_for |= replaced.stands_in_for | {
            parent.id for parent in replaced.parents
        }

    def review(self, nodes: Iterable[fx.Node], author: Author | None) -> None:
        """Make `author` the author of the fields that have changed since the last review."""
        for node in nodes:
            seen = self.last_seen(node)
            before, seen.meta = seen.meta, look_at(node, seen.meta)
            if before is None or before is seen.meta or before.comparable == seen.meta.comparable:
                continue
            history = self.of(node)
            if by := author or history.inserter:  # outside any pass, only its copier has had it
                fields = differing_fields(seen.meta.comparable, before.comparable)
                changed = dict.fromkeys(fields, by)
                # The copier is a guess, which gives way to a pass that was seen to change a field.
                history.authors = history.authors | changed if author else changed | history.authors

    def freeze(self, node: fx.Node, ancestry: Ancestry | None = None) -> tuple[int, History]:
        """Give the node a new id, and return that with its history so far."""
        past, number = replace(self.of(node)), next(_ids)
        self.identify(node, number)
        self.of(node).ancestry = self._graphs[node.graph].ancestry = ancestry
        return number, past

    def identify(self, node: fx.Node, number: int) -> None:
        """Start the node's history anew, with the id `number` as its parent."""
        history = self.of(node)
        history.parents, history.derived = frozenset([Parent(number)]), "kept"
        history.authors, history.inserter, history.replaced = {}, None, False
        history.beside = frozenset()
        self._graphs[node.graph].last_seen[node] = LastSeen(node.target, (node.args, node.kwargs))

    def assign_parents(self, graph: fx.Graph, *, force: bool = False) -> None:
        """Give parents to the nodes that passes have put into this graph.

        Without `force`, only if a node was erased from it, or added without parents, since last
        time.
        """
        state = self._graphs[graph]
        if not (state.is_edited or force):
            return
        state.is_edited = False
        for node in graph.nodes:
            self._notice_edits(node)
        rewirings, state.rewirings = state.rewirings, []
        replacements = {new for _, new, _ in rewirings if not self.of(new).parents}
        helpers: set[fx.Node] = set()
        # Retry the rewirings whose user had no parents yet.
        retries = [rewiring for rewiring in rewirings if not self.of(rewiring.user).parents]
        for rewiring in (*rewirings, *retries):
            old, new, user = rewiring
            if new in replacements:
                self._inherit(rewiring, replacements, helpers)
            elif new.target is old.target:  # a duplicate, for which the survivor now stands
                self.of(new).parents |= self.of(old).parents
            elif old in new.all_input_nodes and self.of(new).derived == "replaced":
                self._add_parents(new, [], [user])  # inserted for one more user
            self._stand_in(old, new)
        self._note_effects(graph)

    def _note_effects(self, graph: fx.Graph) -> None:
        """Let each new call that nothing uses stand in for the erased users of its inputs."""
        state = self._graphs[graph]
        erased_users, state.erased_users = state.erased_users, {}
        for node in graph.nodes if erased_users else ():
            history = self.of(node)
            if node.op.startswith("call") and not (node.users or history.parents):
                for source in node.all_input_nodes:
                    parents = self._parents_of(erased_users.get(source, []))
                    history.stands_in_for |= {parent.id for parent in parents}

    def _notice_edits(self, node: fx.Node) -> None:
        """Bring the history up to date with the node's arguments and target."""
        history, seen = self.of(node), self.last_seen(node)
        args, kwargs = seen.arguments
        if node.args is args and node.kwargs is kwargs:
            return
        if node.target is not seen.target:  # rewritten in place, perhaps into a fused op
            gone = [source for source in _find_nodes(seen.arguments) if not source.users]
            history.parents |= self._parents_of(self._with_absorbed(gone, node.graph))
        self._note_rewirings(node, seen.arguments)
        seen.target, seen.arguments = node.target, (node.args, node.kwargs)

    def _note_rewirings(self, user: fx.Node, former: Any) -> None:
        """Note each input of `user` that has taken the place of one in its `former` arguments."""
        before, after = _find_nodes(former), _find_nodes((user.args, user.kwargs))
        pairs: Iterable[tuple[fx.Node, fx.Node]] = zip(before, after, strict=False)
        if len(before) != len(after):
            lost, gained = set(before) - set(after), set(after) - set(before)
            pairs = itertools.product(lost, gained)
        for old, new in pairs:
            is_moved = old.graph is not new.graph
            if old is new or (is_moved and self.of(new).parents):  # the same node, or its copy
                continue
            if is_moved and not self.has_copy(old, new.graph):
                old = self.last_seen(old).receives or old
            if new.op != "placeholder":
                self.of(old).replaced = True
                self._graphs[user.graph].rewirings.append(Rewiring(old, new, user))
            elif is_moved and old.op.startswith("call"):
                self.last_seen(new).receives = old

    def _inherit(
        self, rewiring: Rewiring, replacements: set[fx.Node], helpers: set[fx.Node]
    ) -> None:
        """Give `new`, and the other new nodes that compute it, the parents of what they replace."""
        old, new, user = rewiring
        group = [new, *self._new_producers(new, replacements, helpers)]
        is_between = any(old in node.all_input_nodes for node in group)
        gone = [old] if is_between else self._with_absorbed([old], new.graph)
        gone = gone if old.op != "placeholder" else []
        prepares_a_weight = new.op.startswith("call") and not old.op.startswith("call")
        sources = [*gone, user] if prepares_a_weight or is_between else gone
        for node in group if self._parents_of(sources) else ():
            history = self.of(node)
            for source in sources:
                history.inherit(self.of(source))
            self._add_parents(node, [] if is_between else gone, sources)
            history.derived = "replaced"
            if history.inserter:
                history.authors = history.authors | {"node": history.inserter}
            if gone and self.names_authors and (not is_between or comparable_meta(node)):
                history.authors = self._earlier_authors(node, old, gone) | history.authors

    def _add_parents(self, node: fx.Node, replaced: list[fx.Node], sources: list[fx.Node]) -> None:
        """Give a node the parents of its sources. It does the work of the `replaced` alone."""
        history, parents = self.of(node), self._parents_of(sources)
        worked_for = {parent.id for parent in history.parents} - history.beside
        for old in map(self.of, replaced):
            worked_for |= {parent.id for parent in old.parents} - old.beside
        history.parents |= parents
        history.beside = frozenset(parent.id for parent in history.parents) - worked_for

    def _earlier_authors(
        self, node: fx.Node, old: fx.Node, gone: list[fx.Node]
    ) -> dict[str, Author]:
        """Return the authors that `node` takes over from the nodes that it replaces.

        The pass is not the author of a field that all the replaced nodes had with the same value,
        nor of one that it copied unchanged from `old`, where someone else had set it.
        """
        authors, ours = self.of(old).authors, comparable_meta(node)
        unchanged = set(checks_with_authors()).difference(
            *(differing_fields(ours, comparable_meta(replaced)) for replaced in gone)
        )
        unchanged |= (checks_with_authors() & authors.keys()) - differing_fields(
            ours, comparable_meta(old)
        )
        if "provenance" in authors and carries_provenance(node, old):
            unchanged |= {"provenance", "provenance_sources"}
        return {check: by for check in unchanged if (by := authors.get(check, authors.get("node")))}

    def _parents_of(self, nodes: list[fx.Node]) -> Parents:
        return frozenset().union(*(self.of(node).parents for node in nodes))

    def _new_producers(
        self, node: fx.Node, replacements: set[fx.Node], helpers: set[fx.Node]
    ) -> Iterator[fx.Node]:
        """Yield the new nodes that compute `node` and replace nothing. Add them to `helpers`."""
        pending, seen = [node], {node}
        while pending:
            for source in _find_nodes(self.last_seen(pending.pop()).arguments):
                is_new = source in helpers or not self.of(source).parents
                if (
                    is_new
                    and source not in seen
                    and source not in replacements
                    and source.op != "placeholder"
                ):
                    seen.add(source)
                    helpers.add(source)
                    pending.append(source)
                    yield source

    def _with_absorbed(self, nodes: list[fx.Node], graph: fx.Graph) -> list[fx.Node]:
        """Return these nodes, and those that fed only them and have no successor in `graph`."""
        pending, seen = list(nodes), set(nodes)
        while pending:
            for source in _find_nodes(self.last_seen(pending.pop()).arguments):
                unused = seen.issuperset(source.users) and source.op != "placeholder"
                is_copied = source.graph is not graph and self.has_copy(source, graph)
                if unused and not (source in seen or self.of(source).replaced or is_copied):
                    seen.add(source)
                    pending.append(source)
        return list(seen)


def _find_nodes(arguments: Any) -> list[fx.Node]:
    found: list[fx.Node] = []
    fx.node.map_arg(arguments, found.append)
    return found
