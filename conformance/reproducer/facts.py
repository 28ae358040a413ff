"""The statements that assert what a finding says should be true."""

import json
import re

from conformance.basics.errors import InputError
from conformance.data.results import Cell, Finding
from conformance.data.trace import GraphNode
from conformance.report.places import stages_to
from conformance.report.wording import headline

_ANNOTATION = """
custom = node.meta.get("custom", {{}})
own = {{k: v for k, v in custom.items() if not k.startswith("_torchdynamo") and k != "call_id"}}
expected = {expected!r}
same = own.keys() == expected.keys() and all(expected[k] in (v, repr(v)) for k, v in own.items())
assert same, f"{{node}} has the annotation {{own}}, not {{expected}}"
"""
_STACK_TRACE = r"""
frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
lines = [linecache.getline(file, int(line)).strip() for file, line in frames if {own}]
expected = {expected!r}
assert lines[-1:] == [expected], f"the stack trace of {{node}} has {{lines}}, not {{expected!r}}"
"""
_WHOLE_STACK = r"""
frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
lines = [linecache.getline(file, int(line)).strip() for file, line in frames if {own}]
expected = {expected!r}
assert lines[-len(expected) :] == expected, f"the stack trace of {{node}} has only {{lines}}"
"""
_MODULE_STACK = r"""
stack = node.meta.get({key!r}) or {{}}
words = [re.findall(r"\w+", re.sub(r"\b[LG]\['\w+'\]", "", path)) for path, _ in stack.values()]
paths = [".".join(w for w in each if w not in ("getattr", "_modules")) for each in words]
paths, expected = [path for path in paths if path], {expected!r}
assert paths == expected, f"the {key} of {{node}} is {{paths}}, not {{expected}}"
"""
_SOURCE_FN = """
claim = node.meta.get({key!r})
assert claim, f"{{node}} has no {key}"
name = str(claim[1] if isinstance(claim[0], str) else claim[-1][1])
assert {expected!r} in name, f"the {key} of {{node}} is {{name}}, not " + {expected!r}
"""
_PROVENANCE = """
named = [source.name for source in node.meta.get("from_node") or () if source.name]
assert named, f"the from_node of {{node}} names no node"
"""
_VALUE = """
assert {{"val", "example_value"}} & node.meta.keys(), f"{{node}} has no val or example_value"
"""
_LAYOUT = """
values = torch.utils._pytree.tree_leaves(node.meta.get("val", node.meta.get("example_value")))
tensors = filter(torch.is_tensor, values)
found = [([s for s, n in zip(t.stride(), t.shape) if n != 1], t.storage_offset()) for t in tensors]
real = {expected!r}  # the strides that matter and the offset, of what the node computes
assert real in found, f"the val of {{node}} has the layout {{found}}, not {{real}}"
"""
_TYPES = """
values = torch.utils._pytree.tree_leaves(node.meta.get("val", node.meta.get("example_value")))
found = [f"{{t.dtype}}{{list(t.shape)}} on {{t.device.type}}" for t in values if torch.is_tensor(t)]
real = {expected!r}  # what the node computes
assert all(each in found for each in real), f"the val of {{node}} is {{found}}, not {{real}}"
"""
_ORIGIN = """
sources = list(node.meta.get("from_node") or ())
for source in sources:
    sources += source.from_node
named = {{(each.name, re.sub(r" at 0x\\w+", "", each.target)) for each in sources}}
origins = {expected!r}
assert named.intersection(origins), f"the from_node of {{node}} is {{named}}, none of {{origins}}"
"""
_PARTNER = """
nodes = [n for each in graphs.values() for module in each for n in module.graph.nodes]
forward = [n for n in nodes if n.meta.get("partitioner_tag", "").endswith("forward")]
paired = [n.name for n in forward if n.meta.get("seq_nr") == node.meta["seq_nr"]]
expected = {expected!r}
assert set(paired) & set(expected), f"{{node}} has the seq_nr of {{paired}}, not of {{expected}}"
"""
_MARK = """
marked = {test}
assert marked is {expected}, f"{{node}} has {key}={{node.meta.get('{key}')}}"
"""
_PRESENT = """
assert node.meta.get({key!r}) not in (None, []), f"{{node}} has no {key}"
"""
_TAG = """
tag = node.meta.get("partitioner_tag", "")
assert tag.endswith({expected!r}), f"{{node}} is tagged {{tag!r}}, but is a {expected} op"
"""
_STATIC = """
static = bool(node.meta.get("tensor_dict", {{}}).get("_dynamo_static_input_type"))
assert static is {expected}, f"{{node}}: marked static is {{static}}"
"""
_KERNEL_MAP = """
mapping = json.loads(kernels.inductor_provenance_mapping_str or "{{}}").get("cppCodeToPost", {{}})
mapped = [name for name, nodes in mapping.items() if nodes and name.startswith({kernel!r})]
assert mapped, f"Inductor's mapping from kernels to nodes is only {{mapping}}"
"""
_BEHAVIOUR = """
torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, equal_nan=True)
"""
_CAPTURED = """
calls = [n for each in graphs["forward"] for n in each.graph.nodes if n.op.startswith("call")]
assert calls, "nothing was captured"
"""
_PROBE = """
assert actual == case.expected, f"{{actual!r}} is not {{case.expected!r}}"
"""

BEHAVIOUR_CHECKS = ("outputs", "gradients", "mutations")


def assertion(
    finding: Finding, node: GraphNode | None, cell: Cell, *, is_one_file: bool = True
) -> str:
    """Empty for a stage that raises, where running it is the whole test.

    `is_one_file` says that all of the model's code is in the script.
    """
    found = _about_node(finding, node, cell) if node else _about_stage(finding)
    if found is None:
        raise InputError(f"no script can be written for this finding: {headline(finding)}")
    template, values = found
    own = "file == __file__" if is_one_file else '"/torch/" not in file'
    return template.strip().format(own=own, **values)


Filled = tuple[str, dict[str, object]] | None


def _about_stage(finding: Finding) -> Filled:
    if finding.check in BEHAVIOUR_CHECKS:
        return _BEHAVIOUR, {}
    if finding.stage == "probe":
        return _PROBE, {}
    if finding.check == "capture" and finding.kind in ("raised", "empty"):
        return "" if finding.kind == "raised" else _CAPTURED, {}
    if finding.check == "provenance" and (finding.op or "empty-mapping" in finding.traits):
        return _KERNEL_MAP, {"kernel": finding.op or ""}
    return None


def _about_node(finding: Finding, node: GraphNode, cell: Cell) -> Filled:
    expected, missing = finding.expected, finding.kind == "missing"
    prefix = "fwd_" if "backward" in finding.traits else ""
    match finding.field or finding.check:
        case "annotations":
            return _ANNOTATION, {"expected": expected}
        case "stack_trace" if isinstance(expected, list):
            return _WHOLE_STACK, {"expected": [each.rsplit(" (line ", 1)[0] for each in expected]}
        case "stack_trace" if finding.source:
            return _STACK_TRACE, {"expected": expected if finding.field else finding.source}
        case "module_stack" if "call-index" not in finding.traits and all(
            isinstance(e, str) for e in expected
        ):
            paths = [each.partition(" (")[0] for each in expected]
            return _MODULE_STACK, {"key": f"{prefix}nn_module_stack", "expected": paths}
        case "source_fn":
            key = "torch_fn" if cell.pipeline == "export_nonstrict" else f"{prefix}source_fn_stack"
            return _PRESENT if missing else _SOURCE_FN, {"key": key, "expected": expected}
        case "static_inputs" if finding.stage != "post_grad" and finding.kind != "wrong":
            return _STATIC, {"expected": missing}
        case "autograd_pairing" if "tag" in finding.traits:
            return _TAG, {"expected": expected.removeprefix("tagged ")}
        case "checkpoint_marks":
            key = "recompute" if "recompute" in finding.traits else "autograd_backward"
            if key == "recompute" and missing:
                return _PRESENT, {"key": key}
            return _mark(key, finding.kind != "leaked")
        case check:
            return _absent(check, node) if missing else _untrue(check, finding, node, cell)


def _untrue(check: str, finding: Finding, node: GraphNode, cell: Cell) -> Filled:
    """The field is there, and says something else than eager did."""
    *earlier, own = (
        [each for _, each in stage.nodes() if each.call is not None and each.call == node.call]
        for stage in stages_to(cell, finding.stage)
    )
    match check:
        case "value_meta":
            return _value(str(finding.expected))
        case "provenance":
            origins = sorted({(each.name, each.target) for nodes in earlier for each in nodes})
            return (_ORIGIN, {"expected": origins}) if origins else None
        case "autograd_pairing" if "seq_nr" in finding.traits:
            partners = [each.name for each in own if each.tag == "forward"]
            return (_PARTNER, {"expected": partners}) if partners else None
        case "autograd_pairing":
            return _mark("is_gradient_acc", finding.expected == "accumulation")
    return None


def _value(real: str) -> Filled:
    """From the words of the rule."""
    if layout := re.fullmatch(r"\w+(\[.*\]) with strides (\[.*\]) at offset (\d+)", real):
        shape, strides, offset = map(json.loads, layout.groups())
        telling = [stride for stride, size in zip(strides, shape, strict=True) if size != 1]
        return _LAYOUT, {"expected": (telling, offset)}
    types = [f"torch.{each}" for each in re.findall(r"\w+\[[\d, ]*\] on \w+", real)]
    return (_TYPES, {"expected": types}) if types else None


def _mark(key: str, expected: bool) -> Filled:
    test = f'bool(node.meta.get("{key}"))'
    if key == "recompute":
        test = 'str(node.meta.get("recompute")).endswith("RECOMPUTE")'
    return _MARK, {"key": key, "test": test, "expected": expected}


def _absent(check: str, node: GraphNode) -> Filled:
    keys = {"descriptors": "desc", "original_aten": "original_aten"}
    if check == "autograd_pairing" and node.seq_nr is None:
        return _PRESENT, {"key": "seq_nr"}
    if check in keys:
        return _PRESENT, {"key": keys[check]}
    template = {"provenance": _PROVENANCE, "value_meta": _VALUE}.get(check)
    return (template, {}) if template else None
