"""The statements that assert what a finding says should be true."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Template
from textwrap import indent

from conformance.data.errors import InputError
from conformance.data.results import RESULT_CHECKS, Finding
from conformance.judge.census import OWN_KEYS
from conformance.judge.field import Script
from conformance.judge.fields import all_fields
from conformance.report.wording import describe_finding

# As the harness measures an error: against each element and the tensor's typical size.
_RESULTS = """
actual, expected = map(torch.utils._pytree.tree_leaves, (actual, expected))
assert len(actual) == len(expected)
for ours, eagers in zip(actual, expected):
    dtype, sizes = getattr(eagers, "dtype", None), torch.as_tensor(0 if eagers is None else eagers)
    rtol = max({torch.float16: 2e-3, torch.bfloat16: 1e-2}.get(dtype, 1e-4), $half_the_error)
    atol = rtol * float((sizes + 0.0).abs().double().unique().nanmedian().nan_to_num(0, 0))
    torch.testing.assert_close(ours, eagers, rtol=rtol, atol=atol, equal_nan=True)
"""
_KERNEL_MAP = """
mapping = json.loads(kernels.inductor_provenance_mapping_str or "{}").get("cppCodeToPost", {})
mapped = [name for name, nodes in mapping.items() if nodes and name.startswith($kernel)]
assert mapped, f"Inductor's mapping from kernels to nodes is only {mapping}"
"""
_MAP_THE_KERNEL = """
kernels.inductor_provenance_mapping_str = json.dumps({"cppCodeToPost": {$kernel: ["node"]}})
"""
_CAPTURED = """
calls = [n for g in graphs["forward"] for n in g.graph.nodes if n.op.startswith("call")]
assert calls, "nothing was captured"
"""
_ANY_ORIGIN = """
agrees = []
for expected in allowed:  # the node stands for several calls, and may name any of them
$read
    agrees.append($holds)
assert any(agrees), f"the $key of {node} is {actual}, not any of {allowed}"
"""
_PROBE = """
assert actual == case.expected, f"{actual!r} is not {case.expected!r}"
"""


@dataclass(frozen=True)
class Assertion:
    """The statements that fail on a finding, and those that make them pass."""

    statements: str  # empty for a stage that raises, where running it is the whole test
    fix: str = ""  # puts the right value in place, after which they must pass
    key: str = ""  # of `node.meta`, if they are about a node
    expected: str = ""  # the source of the value that they then compare it with
    variable: str = "expected"  # that holds this value; `allowed` if it is a list to choose from

    @property
    def text(self) -> str:
        return (
            f"{self.variable} = {self.expected}\n{self.statements}" if self.key else self.statements
        )


def write_assertion(
    finding: Finding, also_right: Sequence[Mapping[str, object]] = (), *, is_one_file: bool = True
) -> Assertion:
    """Return the assertion for a finding, or raise an InputError if it can have none.

    `also_right` has what `finding.right` would be for the other origins of its node. `is_one_file`
    says that all of the model's code is in the script.
    """
    found = _about_node(finding, also_right, is_one_file) if finding.node else _about_stage(finding)
    if found is None:
        raise InputError(f"no script can be written for this finding: {describe_finding(finding)}")
    return found


def _about_node(
    finding: Finding, also_right: Sequence[Mapping[str, object]], is_one_file: bool
) -> Assertion | None:
    if finding.check == OWN_KEYS:  # the key has no rule, so any value will do
        key = repr(finding.message)
        message = 'f"{node} has only the keys {list(node.meta)}"'
        return Assertion(f"assert {key} in node.meta, {message}", f"node.meta[{key}] = None")
    if not finding.right:
        return None
    ((key, value),) = finding.right.items()
    script = all_fields()[finding.field or finding.check].scripts.get(key, Script())
    own = "file == __file__" if is_one_file else '"/torch/" not in file'
    read, holds, write = (
        _fill(code, key=key, is_model_file=own)
        for code in (script.read, script.holds, script.write)
    )
    allowed = dict.fromkeys(
        repr(right[key]) for right in (finding.right, *also_right) if key in right
    )
    if len(allowed) > 1:
        statements = _fill(_ANY_ORIGIN, read=indent(read, "    "), holds=holds, key=key)
        fix = f"expected = allowed[0]\n{write}"
        return Assertion(statements, fix, key, f"[{', '.join(allowed)}]", "allowed")
    message = f'f"the {key} of {{node}} is {{actual}}, not {{expected}}"'
    return Assertion(f"{read}\nassert {holds}, {message}", write, key, repr(value))


def _about_stage(finding: Finding) -> Assertion | None:
    if finding.check in RESULT_CHECKS:
        half = f"{min(finding.size or 0, 1) / 2:.1g}"
        return Assertion(_fill(_RESULTS, half_the_error=half), "actual = expected")
    if finding.stage == "probe":
        return Assertion(_fill(_PROBE))
    if finding.check == "capture" and finding.kind in ("raised", "empty"):
        return Assertion("" if finding.kind == "raised" else _fill(_CAPTURED))
    if finding.check == "provenance" and (finding.op or "empty-mapping" in finding.traits):
        kernel = repr(finding.op or "")
        return Assertion(*(_fill(code, kernel=kernel) for code in (_KERNEL_MAP, _MAP_THE_KERNEL)))
    return None


def _fill(template: str, **values: str) -> str:
    return Template(template.strip()).substitute(values)
