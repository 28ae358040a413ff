"""The statements that assert what a finding says should be true."""

from conformance.basics.errors import InputError
from conformance.data.results import Finding
from conformance.data.trace import GraphNode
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
lines = [linecache.getline(file, int(line)).strip() for file, line in frames if file == __file__]
expected = {expected!r}
assert lines[-1:] == [expected], f"the stack trace of {{node}} has {{lines}}, not {{expected!r}}"
"""
_WHOLE_STACK = r"""
frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
lines = [linecache.getline(file, int(line)).strip() for file, line in frames if file == __file__]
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
_PRESENT = """
assert node.meta.get({key!r}) is not None, f"{{node}} has no {key}"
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


def assertion(finding: Finding, node: GraphNode | None, pipeline: str) -> str:
    """Empty for a stage that raises, where running it is the whole test."""
    found = _about_node(finding, node, pipeline) if node else _about_stage(finding)
    if found is None:
        raise InputError(f"no script can be written for this finding: {headline(finding)}")
    template, values = found
    return template.strip().format(**values)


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


def _about_node(finding: Finding, node: GraphNode, pipeline: str) -> Filled:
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
            key = "torch_fn" if pipeline == "export_nonstrict" else f"{prefix}source_fn_stack"
            return _SOURCE_FN, {"key": key, "expected": "" if missing else expected}
        case "static_inputs" if finding.stage != "post_grad" and finding.kind != "wrong":
            return _STATIC, {"expected": missing}
        case "autograd_pairing" if "tag" in finding.traits:
            return _TAG, {"expected": expected.removeprefix("tagged ")}
        case check:
            return _absent(check, node) if missing else None


def _absent(check: str, node: GraphNode) -> Filled:
    keys = {"descriptors": "desc", "original_aten": "original_aten"}
    if check == "autograd_pairing" and node.seq_nr is None:
        return _PRESENT, {"key": "seq_nr"}
    if check in keys:
        return _PRESENT, {"key": keys[check]}
    template = {"provenance": _PROVENANCE, "value_meta": _VALUE}.get(check)
    return (template, {}) if template else None
