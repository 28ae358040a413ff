"""What each check requires, and on whose word. Paths are in torch's source."""

import sys
from dataclasses import dataclass

from conformance.checks.rule import added_rules, built_in_rules

_AS_EAGER = "eager's: a compiler has to compute what the model computes"
_WORDS = {
    "annotations": "torch promises it in the docstring of `annotate` (fx/traceback.py)",
    "stack_trace": "torch promises it in the docstring of `Node.stack_trace` (fx/node.py), "
    "and intends it across passes, which copy it",
    "module_stack": "torch promises it for export, in `_verify_nn_module_stack` "
    "(export/_trace.py), and intends it elsewhere",
    "source_fn": "torch intends it: the field is in `_COPY_META_FIELDS` (fx/proxy.py)",
    "autograd_pairing": "torch intends it: see the docstring of `_get_seq_nr` (fx/proxy.py)",
    "checkpoint_marks": "torch intends it: `min_cut_rematerialization_partition` "
    "(_functorch/partitioners.py) goes by these marks",
    "provenance": "torch intends it: see `NodeSource` (fx/traceback.py)",
    "static_inputs": "torch intends it: CUDA graphs rely on it",
    "value_meta": "torch promises it for export, in `_check_val` (_export/verifier.py), "
    "and intends it elsewhere",
    "descriptors": "torch promises it in the docstring of `aot_export_joint_with_descriptors` "
    "(_functorch/aot_autograd.py)",
    "debug_handles": "ExecuTorch intends it: its profiler goes by these handles",
}


@dataclass(frozen=True)
class Grounds:
    requires: str
    word: str


_OTHERS = {
    "outputs": Grounds("The results have eager's types, shapes and values.", _AS_EAGER),
    "gradients": Grounds("The gradients are eager's, for the same tangents.", _AS_EAGER),
    "mutations": Grounds("Arguments and state end up as they do in eager.", _AS_EAGER),
    "capture": Grounds(
        "No stage raises or comes out empty.",
        "torch's: this is none of the errors by which it declines a model",
    ),
    "expect": Grounds("The expectation holds.", "that of whoever wrote it"),
}


def grounds_of(check: str) -> Grounds | None:
    """A rule says what it requires in the docstring of its file."""
    rule = (built_in_rules() | added_rules()).get(check)
    if rule is None:
        return _OTHERS.get(check)
    if check in _WORDS:
        return Grounds(sys.modules[f"{__package__}.rules.{check}"].__doc__ or "", _WORDS[check])
    module = getattr(rule.judge, "__module__", "")
    said = (sys.modules[module].__doc__ or "").partition("\n\n")[0]
    return Grounds(" ".join(said.split()) or f"The rule {check} holds.", f"that of {module}")
