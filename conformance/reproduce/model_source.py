"""Writing recorded torch calls as source: a module `Model`, and a function `inputs`."""

import keyword
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import count, groupby

from conformance.reproduce.replay import RecordedCall, Replay, Scope, Tensor

# Those that a script imports if its steps use them. No name in a model may hide one.
STANDARD_MODULES = (
    *("contextlib", "importlib", "inspect", "io", "json"),
    *("linecache", "math", "operator", "re", "unittest.mock"),
)
_WIDTH = 100
_RESERVED = {"torch", "self", "ctx", "float", "case", "inputs", "Model", "Case", "reproduce"}
_RESERVED |= {"sys", *STANDARD_MODULES}


def model_source(replay: Replay, taken: Collection[str]) -> str:
    """Return the source of `Model` and `inputs`, using none of the names in `taken`."""
    return _Writer(replay, taken).text()


def free_tensors(calls: Sequence[RecordedCall]) -> list[int]:
    """Return the tensors that the calls read and do not make."""
    made = {number for call in calls for number in call.outputs}
    return [
        *dict.fromkeys(number for call in calls for number in call.inputs if number not in made)
    ]


def bracket(start: str, items: Sequence[str], end: str = ")", indent: str = "") -> str:
    """Write a call or a tuple on one line if that fits, and else with a line for each item."""
    line = f"{indent}{start}{', '.join(items)}{end}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    inner = (f"{indent}    {item}," for item in items)
    return "\n".join([f"{indent}{start}", *inner, f"{indent}{end.lstrip(',')}"])


class _Writer:
    def __init__(self, replay: Replay, taken: Collection[str]) -> None:
        self._replay = replay
        self._taken = {*taken, *_RESERVED}
        self._names: dict[int, str] = {}
        self._definitions: list[str] = []
        self._returned = _find_returned(replay)

    def text(self) -> str:
        calls, tensors = self._replay.calls, self._replay.tensors
        free = free_tensors(calls)
        state = [number for number in free if tensors[number].state]
        given = [number for number in free if not tensors[number].state]
        self._names |= {number: self._new_name("x") for number in given}
        attributes = [
            f"self.{self._name(number)} = {_write_state(tensors[number])}" for number in state
        ]
        body = [f"{self._name(number)} = self.{self._name(number)}" for number in state]
        body += self._write_body(calls, 0, attributes, self._returned)
        self._define_module("Model", "", attributes, given, body)
        made = [_write_input(tensors[number]) for number in given]
        inputs = bracket("return (", made, ",)" if len(made) == 1 else ")", "    ")
        return "\n\n\n".join([*self._definitions, f"def inputs():\n{inputs}"])

    def _new_name(self, preferred: str) -> str:
        """Return an unused identifier that is close to `preferred`."""
        word = re.sub(r"\W+", "_", preferred).strip("_")
        word = word if word.isidentifier() and not keyword.iskeyword(word) else f"the_{word}"
        names = (f"{word}_{number}" if number else word for number in count())
        self._taken.add(name := next(option for option in names if option not in self._taken))
        return name

    def _name(self, tensor: int) -> str:
        if tensor not in self._names:
            self._names[tensor] = self._new_name(self._replay.tensors[tensor].name)
        return self._names[tensor]

    def _list(self, tensors: Sequence[int], *first: str) -> str:
        return ", ".join([*first, *map(self._name, tensors)])

    def _write_body(
        self,
        calls: Sequence[RecordedCall],
        depth: int,
        attributes: list[str],
        results: Sequence[int],
    ) -> list[str]:
        ending = [f"return {self._list(results)}"] if results else []
        return [*self._write_block(calls, depth, attributes), *ending]

    def _write_block(
        self, calls: Sequence[RecordedCall], depth: int, attributes: list[str]
    ) -> Iterator[str]:
        """Yield the statements for the calls, from this depth of their scopes on.

        Submodules are added to `attributes`, which are those of the nearest module around.
        """
        for scopes, group in groupby(calls, lambda call: call.scopes[depth : depth + 1]):
            inside = list(group)
            if not scopes:
                yield from map(self._write_statement, inside)
            elif scopes[0].kind == "with":
                yield f"with {scopes[0].name}:"
                yield from _indent(self._write_block(inside, depth + 1, attributes))
            else:
                given, results = free_tensors(inside), self._needed_later(inside)
                call = self._define(scopes[0], inside, depth + 1, attributes, given, results)
                yield f"{self._list(results)} = {call}" if results else call

    def _needed_later(self, calls: Sequence[RecordedCall]) -> list[int]:
        later = (call for call in self._replay.calls if call.index > calls[-1].index)
        needed = {*self._returned, *(number for call in later for number in call.inputs)}
        return [number for call in calls for number in call.outputs if number in needed]

    def _write_statement(self, call: RecordedCall) -> str:
        code = call.spelled(self._name)
        if not call.outputs:
            return code
        targets = ", ".join(
            "_" if number is None else self._name(number) for number in call.results
        )
        comma = "," if call.unpacks and len(call.results) == 1 else ""
        return f"{targets}{comma} = {code}"

    def _define(
        self,
        scope: Scope,
        calls: Sequence[RecordedCall],
        depth: int,
        attributes: list[str],
        given: list[int],
        results: list[int],
    ) -> str:
        """Add the scope's definition, and return the expression that calls it."""
        name = self._new_name(scope.type or scope.name)
        if scope.kind == "module":
            outer = [
                outer_scope.name
                for outer_scope in calls[0].scopes[: depth - 1]
                if outer_scope.kind == "module"
            ]
            child = self._new_name(
                scope.name.removeprefix(f"{outer[-1]}.") if outer else scope.name
            )
            own: list[str] = []
            self._define_module(
                name, scope.name, own, given, self._write_body(calls, depth, own, results)
            )
            attributes.append(f"self.{child} = {name}()")
            return f"self.{child}({self._list(given)})"
        before = len(attributes)
        body = self._write_body(calls, depth, attributes, results)
        owner = ["self"] if len(attributes) > before else []
        arguments = self._list(given, *owner)
        if scope.kind == "autograd":
            self._definitions.append(self._function_class(name, owner, given, body))
            return f"{name}.apply({arguments})"
        self._definitions.append("\n".join([f"def {name}({arguments}):", *_indent(body)]))
        if scope.kind == "function":
            return f"{name}({arguments})"
        everything = ", ".join(filter(None, [name, arguments, "use_reentrant=False"]))
        return f"torch.utils.checkpoint.checkpoint({everything})"

    def _define_module(
        self, name: str, path: str, attributes: list[str], given: list[int], body: list[str]
    ) -> None:
        setup = ["def __init__(self):", *_indent(["super().__init__()", *attributes]), ""]
        forward = [f"def forward({self._list(given, 'self')}):", *_indent(body)]
        if path in self._replay.delegating:
            setup += ["def __getattr__(self, name):", "    return super().__getattr__(name)", ""]
        methods = [*setup, *forward] if attributes else forward
        self._definitions.append("\n".join([f"class {name}(torch.nn.Module):", *_indent(methods)]))

    def _function_class(
        self, name: str, owner: list[str], given: list[int], body: list[str]
    ) -> str:
        """Write an `autograd.Function` with this forward.

        Its backward is made up: eager and the compilers only have to run the same one.
        """
        tensors = [self._replay.tensors[number] for number in given]
        gradients = [
            f"grads[0].sum().expand({tensor.shape})" if tensor.requires_grad else "None"
            for tensor in tensors
        ]
        methods = [
            "@staticmethod",
            f"def forward({self._list(given, 'ctx', *owner)}):",
            *_indent(body),
            "",
            "@staticmethod",
            "def backward(ctx, *grads):",
            f"    return {', '.join(['None'] * len(owner) + gradients)}",
        ]
        return "\n".join([f"class {name}(torch.autograd.Function):", *_indent(methods)])


def _find_returned(replay: Replay) -> list[int]:
    """List the tensors that `Model` returns.

    They include a result of each call that nothing reads, which a compiler would otherwise remove.
    """
    used = {number for call in replay.calls for number in call.inputs} | replay.returned
    returned: list[int] = []
    for call in replay.calls:
        is_dead = used.isdisjoint(call.outputs)
        returned += (
            call.outputs[:1] if is_dead else filter(replay.returned.__contains__, call.outputs)
        )
    return returned


def _indent(lines: Iterator[str] | Sequence[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def _write_state(tensor: Tensor) -> str:
    values = _write_values(tensor)
    if tensor.state == "buffer":
        return f"torch.nn.Buffer({values})"
    frozen = "" if tensor.requires_grad else ", requires_grad=False"
    return f"torch.nn.Parameter({values}{frozen})"


def _write_input(tensor: Tensor) -> str:
    values = _write_values(tensor)
    return f"{values}.requires_grad_()" if tensor.requires_grad else values


def _write_values(tensor: Tensor) -> str:
    """Write an expression for a tensor with the recorded shape, strides and offset."""
    if tensor.strides is None or 0 in tensor.shape:
        return _write_contiguous(tensor, tensor.shape)
    steps = zip(tensor.shape, tensor.strides, strict=True)
    size = tensor.offset + 1 + sum((size - 1) * stride for size, stride in steps)
    offset = f", {tensor.offset}" if tensor.offset else ""
    return (
        f"{_write_contiguous(tensor, (size,))}.as_strided({tensor.shape}, {tensor.strides}{offset})"
    )


def _write_contiguous(tensor: Tensor, shape: tuple[int, ...]) -> str:
    """Write an expression for a contiguous tensor, with its recorded values or random ones.

    Random ones are in the range that the real ones had: they may be indices, or go into a root.
    """
    sizes = ", ".join(map(str, shape)) or "()"
    usual = tensor.dtype in ("torch.float32", "torch.int64", "torch.bool")
    dtype = "" if usual else f", dtype={tensor.dtype}"
    if tensor.values and shape == tensor.shape:
        return f"torch.tensor({tensor.values}{dtype})"
    if tensor.dtype == "torch.bool":
        return f"(torch.rand({sizes}) > 0.5)"
    if "int" in tensor.dtype:
        return f"torch.randint({int(tensor.low)}, {int(tensor.high) + 1}, {shape}{dtype})"
    if "float8" in tensor.dtype:  # which has no generator
        return f"torch.randn({sizes}).to({tensor.dtype})"
    return f"torch.{'rand' if tensor.low >= 0 else 'randn'}({sizes}{dtype})"
