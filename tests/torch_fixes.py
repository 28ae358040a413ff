"""Real fixes of two defects of torch 2.13, and builds that leave the installed torch alone."""

import inspect
import re
from pathlib import Path

import torch
from torch._functorch._aot_autograd import graph_capture
from torch._inductor.pattern_matcher import Match

from tools.faults.torch_patches import edited

COMMIT = "1234567890abcdef1234567890abcdef12345678"


def _mend_copies(graph):
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        written = node.args[1].meta
        keys = ("custom", "nn_module_stack", "source_fn_stack", "torch_fn", "from_node")
        node.meta.update({key: written[key] for key in keys if key in written})


def after(name, mend):
    original = getattr(graph_capture, name)
    setattr(graph_capture, name, lambda graph: (original(graph), mend(graph))[0])


def copy_in_inference():
    after("propagate_input_mutation_stacktraces", _mend_copies)


def copy_in_training():
    after("assign_epilogue_copy_streams", lambda module: _mend_copies(module.graph))


# The same as `copy_in_inference`, as text to append to a file of torch's.
COPY_IN_INFERENCE = {
    "_functorch/_aot_autograd/graph_capture.py": f"""
{inspect.getsource(_mend_copies)}
_original = propagate_input_mutation_stacktraces
def propagate_input_mutation_stacktraces(graph):
    _original(graph)
    _mend_copies(graph)
"""
}


def softmax_rewrite():
    function = Match.replace_by_example
    transfer = "for n in replacement.graph.nodes: _transfer_meta(n.meta, self.output_node())"
    change = edited("if len(self.nodes) == 1:", f"{transfer}\n            if False:")
    function.__code__ = change(function.__code__)


def calling_itself(version):
    return lambda: setattr(torch, "__version__", version)


def linked_build(folder, version, appended=None):
    """Make a folder like a built checkout of torch: links, apart from the files that differ."""
    installed = Path(torch.__file__).parent
    text = (installed / "version.py").read_text()
    text = re.sub(r"(?m)^__version__ = .*", f"__version__ = {version!r}", text)
    files = {"version.py": re.sub(r"(?m)^git_version = .*", f"git_version = {COMMIT!r}", text)}
    files |= {
        name: (installed / name).read_text() + more for name, more in (appended or {}).items()
    }
    for name, text in files.items():
        (folder / "torch" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "torch" / name).write_text(text)
    for parent in {each for name in files for each in Path(name).parents}:
        for source in (installed / parent).iterdir():
            link = folder / "torch" / parent / source.name
            if source.name != "__pycache__" and not link.exists():
                link.symlink_to(source)
    return folder
