"""The settings of torch and of the process that no module holds in a variable."""

import gc
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch.fx import traceback as fx_traceback
from torch.utils._config_module import ConfigModule

_GETTER = re.compile(r"_?(?:get|is)_(\w+)")
_PLAIN = (bool, int, float, str, torch.dtype)


def switches() -> dict[str, object]:
    """Equal for two moments at which they are all set alike."""
    with warnings.catch_warnings(action="ignore"):  # some getters are deprecated
        found = {name: _answer(getter) for name, getter in _torch_getters().items()}
    return found | dict(_configs()) | _compiler_registries() | _modes() | _of_process()


@cache
def _torch_getters() -> dict[str, Callable[[], object]]:
    """Each function of torch's core that reads a flag, whatever this release has."""
    names = vars(torch._C)
    paired = {
        each[0]: names[each[0]]
        for each in filter(None, map(_GETTER.fullmatch, names))
        if "enabled" in each[1] or names.keys() & {f"set_{each[1]}", f"_set_{each[1]}"}
    }
    getters = {name: each for name, each in paired.items() if isinstance(_answer(each), _PLAIN)}
    for device in ("cpu", "cuda"):
        getters[f"autocast on {device}"] = partial(torch.is_autocast_enabled, device)
        getters[f"autocast's dtype on {device}"] = partial(torch.get_autocast_dtype, device)
    for backend, op in (("generic", "all"), ("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn")):
        getters[f"fp32_precision of {op}"] = partial(
            torch._C._get_fp32_precision_getter, backend, op
        )
    return getters


def _answer(getter: Callable[[], object]) -> object:
    try:
        return getter()
    except Exception as error:
        return type(error)


def _configs() -> Iterator[tuple[str, object]]:
    """Only what is not at its default, so that importing a module of them changes nothing."""
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ConfigModule):
            for key, value in module._get_dict(skip_default=True).items():
                if value != module._config[key].default:
                    yield f"{name}.{key}", value


def _compiler_registries() -> dict[str, object]:
    """Those that torch keeps inside objects."""
    rules = torch._dynamo.trace_rules
    return {
        "the functions allowed in graphs": set(rules._allowed_callable_ids()),
        "the functions disallowed in graphs": set(rules._disallowed_callable_ids()),
        "Inductor's patterns": sum(
            len(entries) for each in _pattern_passes() for entries in each.patterns.values()
        ),
    }


def _pattern_passes() -> set[Any]:
    modules = (m for name, m in list(sys.modules.items()) if "_inductor.fx_passes." in name)
    held = (value for module in modules for value in vars(module).values())
    flat = (each for value in held for each in (value if type(value) is list else [value]))
    return {each for each in flat if type(each).__name__ == "PatternMatcherPass"}


def _modes() -> dict[str, object]:
    core = torch._C
    return {
        "the function modes": core._len_torch_function_stack(),
        "the dispatch modes": core._len_torch_dispatch_stack(),
        "the included dispatch keys": str(core._dispatch_tls_local_include_set()),
        "the excluded dispatch keys": str(core._dispatch_tls_local_exclude_set()),
        "functorch's level": core._functorch.maybe_current_level(),
        "forward AD's level": torch.autograd.forward_ad._current_level,
        "the hooks on saved tensors": core._autograd._top_saved_tensors_default_hooks(True),
        "the profiler": torch.autograd._profiler_enabled(),
        "the flushing of denormals": sys.float_info.min / 2 == 0,
        "the open annotation": fx_traceback.get_current_meta().get("custom"),
        "preserve_node_meta": fx_traceback.has_preserved_node_meta(),
        "Dynamo's stance": repr(torch._dynamo.eval_frame._stance),
        "the process group": torch.distributed.is_available()
        and torch.distributed.is_initialized(),
    }


def _of_process() -> dict[str, object]:
    import resource  # only POSIX has it

    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    limits = (each for name, each in vars(resource).items() if name.startswith("RLIMIT_"))
    return {
        "the environment variables": dict(os.environ),
        "the working folder": _answer(os.getcwd),
        "the threads": set(sys._current_frames()),
        "the signal handlers": [signal.getsignal(each) for each in signal.Signals],
        "the blocked signals": signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        "the timers": signal.getitimer(signal.ITIMER_REAL),
        "the resource limits": list(map(resource.getrlimit, limits)),
        "the standard streams": [_answer(partial(_file_behind, each)) for each in (0, 1, 2)],
        "the import hooks": (*sys.meta_path, *sys.path_hooks),
        "Python's tracer": (sys.gettrace(), sys.getprofile()),
        "the recursion limit": sys.getrecursionlimit(),
        "the garbage collector": (gc.isenabled(), gc.get_threshold()),
        "the loggers that are verbose": {
            each for each in loggers if 0 < getattr(each, "level", 0) < logging.WARNING
        },
    }


def _file_behind(descriptor: int) -> int:
    return os.fstat(descriptor).st_ino
