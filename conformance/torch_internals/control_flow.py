"""Higher-order ops as plain Python, so that what happens inside them can be observed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from conformance.torch_internals.hooks import replaced
from conformance.torch_internals.names import Internals, internals

Body = Callable[..., Any]


def _cond(predicate: Any, if_true: Body, if_false: Body, operands: Sequence[Any], **_: Any) -> Any:
    return (if_true if predicate else if_false)(*operands)


def _iterations(go_on: Body, body: Body, carried: Any, extra: Sequence[Any]) -> list[Any]:
    states = [tuple(carried)]
    while _only(go_on(*states[-1], *extra)):
        states.append(tuple(body(*states[-1], *extra)))
    return states


def _only(result: Any) -> Any:
    return result[0] if isinstance(result, list | tuple) else result


def _while_loop(go_on: Body, body: Body, carried: Any, extra: Sequence[Any], **_: Any) -> Any:
    return _iterations(go_on, body, carried, extra)[-1]


def _stack(rows: Sequence[Any]) -> Any:
    def stack(*column: Any) -> Any:
        return torch.stack(column) if isinstance(column[0], torch.Tensor) else None

    return internals.tree_map(stack, *rows)


def _scan(combine: Body, carry: Any, xs: Any, additional_inputs: Any = (), **_: Any) -> Any:
    rows = []
    for index in range(len(xs[0])):
        result = combine(*carry, *(x[index] for x in xs), *additional_inputs)
        carry, row = result[: len(carry)], result[len(carry) :]
        rows.append(row)
    return [*carry, *_stack(rows)]


def _map(body: Body, xs: Any, extra: Sequence[Any], **_: Any) -> Any:
    return _stack([body(*(x[index] for x in xs), *extra) for index in range(len(xs[0]))])


def _autocast(device: str, dtype: Any, enabled: bool, cache: Any, body: Body, *args: Any) -> Any:
    with torch.autocast(device, dtype, enabled, cache):
        return body(*args)


def _function_forward(forward: Body, _backward: Body, *args: Any, **_options: Any) -> Any:
    return forward(*args)


def _register_hook(tensor: torch.Tensor, body: Body, *free: Any) -> torch.Tensor:
    tensor.register_hook(lambda gradient: body(gradient, *free))
    return tensor


# These compile their bodies even in eager mode, so the witness needs the plain forms too.
_COMPILED_IN_EAGER: dict[str, Body] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
}

PLAIN_FORMS: dict[str, Body] = {
    **_COMPILED_IN_EAGER,
    "while_loop_stack_output": _while_loop,
    "invoke_subgraph": lambda body, _identifier, *args: body(*args),
    "tag_activation_checkpoint": lambda body, *args, **_: body(*args),
    "wrap": lambda body, *args: body(*args),
    "wrap_with_set_grad_enabled": lambda _enabled, body, *args: body(*args),
    "wrap_with_autocast": _autocast,
    "autograd_function_apply": _function_forward,
    "register_hook": _register_hook,
}
# These run in place of their op: one's autograd kernel takes only fakes, and the other's body runs
# in the backward.
ONLY_PLAIN = ("invoke_subgraph", "register_hook")


@contextmanager
def plain_control_flow() -> Iterator[None]:
    """Run `cond`, `while_loop`, `scan` and `map` without compiling anything."""
    call = internals.call_higher_order_op

    def plain_call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        plain = _COMPILED_IN_EAGER.get(op.name())
        return plain(*args, **kwargs) if plain else call(op, *args, **kwargs)

    with (
        replaced(Internals.call_higher_order_op, plain_call),
        torch.compiler.set_stance("force_eager"),
    ):
        yield
