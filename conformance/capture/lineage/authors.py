"""Who is at work: which pass, pattern or function of torch makes a node or changes a field."""

import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from torch import fx

from conformance.capture.lineage.culprits import (
    as_users,
    culprit_at,
    culprit_of,
    deciding_caller,
    editor_at,
    is_users_function,
    running_line,
    with_helper,
    with_owner,
)
from conformance.capture.lineage.descent import Descent
from conformance.capture.lineage.statements import blaming_statements
from conformance.data.plain import leaves
from conformance.data.trace import Author, Culprit, Raised
from conformance.torch_internals.hooks import Hook, hooks_caller
from conformance.torch_internals.names import Internals, internals
from conformance.torch_internals.refusals import refusal
from conformance.torch_internals.stacks import pass_and_pattern, registered_function, walk_outwards


@dataclass(frozen=True)
class _Rewriter:
    """A function that torch offers to passes. It answers for all that it calls."""

    function: Any
    culprit: Culprit | None = None  # if it works on the word of other code
    made: list[fx.Node] = field(default_factory=list)


class Authors(threading.local):
    """Follows the passes and rewriters that a thread is running, to name a new node's author."""

    def __init__(self, descent: Descent) -> None:
        self._descent = descent
        self._user_passes: list[Any] = []  # those that were handed to us, and not to torch
        self._rewriters: list[_Rewriter] = []
        self._passes: list[Author] = []  # Inductor's
        self._pass_contexts: list[ExitStack] = []  # one for each of Inductor's passes
        self.last_break: Raised | None = None  # why and where Dynamo last gave up

    def hooks(self) -> Iterator[Hook]:
        yield Internals.enter_pass, self._enter_pass
        yield Internals.exit_pass, self._exit_pass
        yield Internals.replace_pattern, self._rewrite
        yield Internals.replace_with_graph, self._replace_match
        yield Internals.apply_handler, self._apply_handler
        yield Internals.give_up, self._give_up

    @property
    def is_rewriting(self) -> bool:
        return bool(self._rewriters or self._user_passes)

    def _give_up(self, initialise: Any, /, error: Exception, *args: Any, **kwargs: Any) -> None:
        """Hook Dynamo's `Unsupported`, and keep its reason and the code that raised it."""
        initialise(error, *args, **kwargs)
        frame = hooks_caller()
        while frame.f_back and frame.f_globals is vars(internals.dynamo_errors):
            frame = frame.f_back
        self.last_break = Raised(("Unsupported",), "", refusal(error), culprit_at(frame))

    def of(self, node: fx.Node, maker: FrameType | None) -> Author:
        """Return the author of a node that the frame `maker` has just created."""
        found = maker and deciding_caller(maker)
        name, pattern = "", None
        if self._passes or (found and _is_inductors(found.file)):
            name, pattern = pass_and_pattern(sys._getframe())
        if self._rewriters:
            rewriter = self._rewriters[-1]
            rewriter.made.append(node)
            found = rewriter.culprit or running_line(rewriter.function, _stack())
        found = found and self._with_owner(found)
        return Author(self._passes[-1].pass_name if self._passes else name, pattern, found)

    def _with_owner(self, found: Culprit) -> Culprit:
        """Put the work of `found` down to the user's code that asked for it, if any did."""
        owned = with_owner(found, sys._getframe())
        # The line that calls a rewriter says more than that of the pass around it.
        if not self._user_passes or (self._rewriters and owned.is_users):
            return owned
        line = running_line(self._user_passes[-1], _stack())
        return as_users(line, None if found.is_users else found)

    def _enter_pass(self, enter: Any, /, observer: Any) -> Any:
        self._review_for_pass(observer)
        caller = hooks_caller()
        function = internals.running_pass.read(caller)
        found = culprit_of(function) if function else editor_at(caller)
        found = as_users(found) if is_users_function(function) else with_owner(found, caller)
        self._passes.append(Author(observer.passname, None, found))
        self._pass_contexts.append(context := ExitStack())
        if is_users_function(function) and not self.is_rewriting:
            context.enter_context(blaming_statements(self._descent, lambda: self._passes[-1]))
        return enter(observer)

    def _exit_pass(self, leave: Any, /, observer: Any, *error: Any) -> Any:
        self._pass_contexts.pop().close()
        self._review_for_pass(observer)
        self._passes.pop()
        return leave(observer, *error)

    def _review_for_pass(self, observer: Any) -> None:
        """Put the fields that have changed so far down to the innermost of Inductor's passes."""
        if not self.is_rewriting and isinstance(observer.gm, fx.GraphModule):
            author = self._passes[-1] if self._passes else None
            self._descent.review(observer.gm.graph.nodes, author)

    def _rewrite(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        with self._rewriting(_Rewriter(function)):
            return function(*args, **kwargs)

    def _apply_handler(self, apply: Any, /, entry: Any, match: Any, *args: Any, **kw: Any) -> Any:
        """Make a user's handler the author of the fields that it changes in and around a match."""
        if self.is_rewriting or not self._passes or not is_users_function(entry.handler):
            return apply(entry, match, *args, **kw)
        outer = self._passes[-1]
        near = {n for node in match.nodes for n in (node, *node.all_input_nodes, *node.users)}
        self._descent.review(near, outer)
        _, pattern = pass_and_pattern(sys._getframe())
        self._passes.append(Author(outer.pass_name, pattern, as_users(culprit_of(entry.handler))))
        try:
            return apply(entry, match, *args, **kw)
        finally:
            self._descent.review(near, self._passes.pop())

    def _replace_match(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Hook `replace_with_graph`, which only copies what its caller or a pattern has traced."""
        caller = hooks_caller()
        pattern = registered_function(caller.f_locals.get("self"), "search_fn")
        # A user's pattern is found as the owner, and then this frame is what it works through.
        is_torchs = pattern and not is_users_function(pattern)
        decided = culprit_of(pattern) if is_torchs else culprit_at(caller)
        found = with_helper(decided, culprit_of(function).name)
        rewriter = _Rewriter(function, found)
        given = list(leaves([*args, *kwargs.values()]))
        # It may also write to the nodes that the replacement reads.
        inputs = [value for value in given if isinstance(value, fx.Node)]
        outer = self._passes[-1] if self._passes and not self.is_rewriting else None
        self._descent.review(inputs if outer else (), outer)
        with self._rewriting(rewriter):
            result = function(*args, **kwargs)
        if outer:
            author = Author(outer.pass_name, pass_and_pattern(caller)[1], with_owner(found, caller))
            self._descent.review(inputs, author)
        self._note_templates(rewriter.made, given)
        return result

    def _note_templates(self, made: list[fx.Node], given: list[Any]) -> None:
        """Let each new node come from the op that its like in the replacement graph came from."""
        modules = (value for value in given if isinstance(value, fx.GraphModule))
        templates = [node for module in modules for node in module.graph.nodes]
        for node, template in itertools.product(made, templates):
            if node.target == template.target:
                self._descent.of(node).inherit(self._descent.of(template))

    @contextmanager
    def _rewriting(self, rewriter: _Rewriter) -> Iterator[None]:
        self._rewriters.append(rewriter)
        try:
            yield
        finally:
            self._rewriters.pop()
            if self.is_rewriting:  # what becomes of them from here on is the calling pass's doing
                self._descent.review(rewriter.made, None)

    @contextmanager
    def user_pass(self, function: Any) -> Iterator[None]:
        """Make a user's pass the author of every node that is created in this context."""
        self._user_passes.append(function)
        author = Author("", None, as_users(culprit_of(function)))
        try:
            with blaming_statements(self._descent, lambda: author):
                yield
        finally:
            self._user_passes.pop()

    def review_user_pass(self, function: Any, graph: fx.Graph) -> None:
        """Make a user's pass the author of the fields that have changed in this graph."""
        self._descent.review(graph.nodes, Author("", None, as_users(culprit_of(function))))


def _is_inductors(file: str) -> bool:
    return file.startswith(("torch/_inductor/", "torch/_functorch/partitioners.py"))


def _stack() -> Iterator[FrameType]:
    return walk_outwards(sys._getframe())
