"""Reading from the Python stack which part of torch is at work."""

import inspect
import linecache
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from conformance.torch_internals.names import internals
from conformance.torch_internals.source_files import TORCH, is_user_file

Kind = Literal["machinery", "tracer", "compiler", "library", "user", "generated"]

# It dispatches, decomposes or records ops for somebody else, and decides nothing about metadata.
_MACHINERY = re.compile(
    r"""fx/(graph|graph_module|node|proxy|interpreter|_symbolic_trace|_lazy_graph_module)\.py
    | fx/experimental/(proxy_tensor|sym_node|recording|symbolic_shapes)\.py
    | (_ops|_tensor|nn/functional|_compile|_jit_internal|overrides|functional|library|__init__)\.py
    | (_subclasses|_decomp|_refs|_prims|_prims_common|_library|_logging|amp)/
    | utils/_(stats|pytree|python_dispatch|contextlib|device)\.py
    | _(dynamo/eval_frame|inductor/decomposition|functorch/predispatch)\.py""",
    re.VERBOSE,
)
_DISPATCHERS = (
    *("__torch_dispatch__", "__torch_function__", "_special_op_to_decompose_cia"),
    *("autograd_not_implemented_inner", "autograd_not_implemented.<locals>.inner"),
)
# The rest of torch is a library that models call, and that is traced as they are.
_COMPILERS = re.compile(
    r"""(_dynamo|_export|_functorch|_higher_order_ops|_inductor|export|fx)/
    | (_utils|autograd/graph)\.py""",
    re.VERBOSE,
)

_HELPERS = re.compile(
    r"""_dynamo/output_graph\.py:\w+\._?create_(node|proxy)
    | _dynamo/(external_utils|utils)\.py | _higher_order_ops/utils\.py
    | _functorch/_aot_autograd/(utils|subclass_utils)\.py | fx/traceback\.py""",
    re.VERBOSE,
)


@cache
def kind_of(file: str, function: str) -> Kind:
    """Classify a function by the part that it plays in making a node."""
    if file.startswith("<eval_with_key>"):
        return "generated"
    if is_user_file(file):
        return "user"
    if not Path(file).is_relative_to(TORCH) or function.endswith(_DISPATCHERS):
        return "machinery"
    inside = Path(file).relative_to(TORCH).as_posix()
    if not _MACHINERY.match(inside):
        return "compiler" if _COMPILERS.match(inside) else "library"
    return "tracer" if function == "TracerBase.create_node" else "machinery"


def pass_and_pattern(innermost: FrameType) -> tuple[str, str | None]:
    """Name the innermost of Inductor's passes on the stack, and the pattern that it applies."""
    function, pattern = "", internals.running_pattern
    for frame in walk_outwards(innermost):
        code = frame.f_code
        if code is pattern.code and (entry := pattern.read(frame)) is not None:
            return function or "pattern_matcher", _pattern_name(entry)
        if not function and code.co_filename.endswith("_functorch/partitioners.py"):
            function = "partitioner"
        if not function and "_inductor/fx_passes" in code.co_filename:
            function = code.co_name
    return function, None


def _pattern_name(entry: Any) -> str | None:
    if name := getattr(entry, "pattern_name", None):
        return str(name)
    function = getattr(entry, "handler", None) or registered_function(entry, "search_fn")
    name = getattr(function, "__name__", None)
    # torch calls many handlers `_`, and only the function around each tells them apart.
    return function.__qualname__.replace(".<locals>", "") if name == "_" else name


def registered_function(entry: Any, name: Literal["search_fn", "replace_fn"]) -> Any:
    """Return a function that `register_replacement` was given. Its check closes over both."""
    function = _closure(getattr(entry, "extra_check", None)).get(name)
    wraps_method = getattr(function, "__qualname__", "").startswith("_wrap_bound_method.")
    return _closure(function)["fn"] if wraps_method else function


def _closure(function: Any) -> Mapping[str, Any]:
    return inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}


def walk_outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield a frame and its callers. `traceback.walk_stack` also works out each line, slowly."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def tracers_caller(tracer: FrameType) -> FrameType | None:
    """Return the frame on whose word a tracer's `create_node` makes a node, if it is torch's.

    Dynamo's has it from a direct caller. FX's makes a node for whichever op runs, so there it is
    the code that runs the graph or the function which is being traced. Where nothing is, a pass is
    making nodes through proxies.
    """
    is_past_traced_code = "_dynamo" in tracer.f_code.co_filename
    nearest = None
    for frame in walk_outwards(tracer):
        part = _part_in_tracing(frame.f_code.co_filename, frame.f_code.co_qualname)
        if part == "decides" and is_past_traced_code:
            return frame
        nearest = nearest or (frame if part != "helps" else None)
        if part in ("runs", "is traced"):
            is_past_traced_code = part == "runs"
    code = nearest.f_code if nearest else None
    return nearest if code and kind_of(code.co_filename, code.co_qualname) == "compiler" else None


@cache
def _part_in_tracing(file: str, function: str) -> Literal["is traced", "runs", "helps", "decides"]:
    kind = kind_of(file, function)
    if kind == "generated" or function in ("Interpreter.run", "Tracer.trace"):
        return "runs"
    if kind != "compiler":
        return "is traced" if kind == "user" else "helps"
    is_helper = _HELPERS.match(f"{Path(file).relative_to(TORCH).as_posix()}:{function}")
    return "helps" if is_helper else "decides"


def line_in_dynamo() -> tuple[object, str]:
    """Return the GraphModule whose generated code Dynamo is reading, if any, and the line."""
    if "torch._dynamo.symbolic_convert" not in sys.modules:
        return None, ""
    root = getattr(internals.dynamo_state, "current_tx", None)
    reader = root.output.current_tx if root and not root.output.should_exit else None
    while reader is not None and not reader.f_code.co_filename.startswith("<eval_with_key>"):
        reader = getattr(reader, "parent", None)
    if reader is None:
        return None, ""
    module = internals.code_context.get_context(reader.f_code).get(
        "orig_graphmodule", lambda: None
    )()
    return module, linecache.getline(reader.f_code.co_filename, reader.lineno, reader.f_globals)
