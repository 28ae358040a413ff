"""An ExportedProgram, or a .pt2 file, in place of a model."""

import pytest
import torch
from running import forked
from toolchain import exported, inputs, net, node_of, swap

from conformance import InputError, audit


def found(result):
    return {(each.stage, each.check, each.kind) for each in result.new}


class Frozen(torch.nn.Module):
    def forward(self, input):
        with torch.no_grad():
            scale = input.abs().float()
        return input * scale


@pytest.mark.parametrize("model", [net, Frozen])
@pytest.mark.parametrize("strict", [False, True])
def test_a_healthy_program_passes_and_says_what_was_checked(model, strict):
    result = audit(exported(model(), inputs(), strict=strict))
    assert [each.stage for each in result.report.cells[0].coverage] == [
        "captured",
        "decomposed",
        "reloaded",
    ]
    assert "no eager run" in repr(result)


@pytest.mark.parametrize(
    ("key", "value", "finding"),
    [
        ("stack_trace", None, ("stack_trace", "missing")),
        ("nn_module_stack", {}, ("module_stack", "missing")),
        ("val", "conv2d", ("value_meta", "wrong")),
    ],
)
def test_a_file_that_breaks_its_own_promise(tmp_path, key, value, finding):
    program = exported(net(), inputs())
    wrong = node_of(program, value).meta[key] if key == "val" else value
    node_of(program, "sin").meta[key] = wrong
    torch.export.save(program, tmp_path / "my model.pt2")
    assert found(audit(tmp_path / "my model.pt2", check=False)) == {("captured", *finding)}


def swapping(module):
    swap(module, "custom")


def lower(program, args):
    yield "lowered", swap(program.run_decompositions(), "stack_trace")


def test_later_stages_are_held_to_what_it_claims():
    program = exported(net(), inputs())
    by_pass = audit(program, passes={"captured": [swapping]}, check=False)
    assert {each[:2] for each in found(by_pass)} == {("pass:swapping", "annotations")}
    assert found(audit(program, flows=[lower], check=False)) == {
        ("lowered", "stack_trace", "wrong")
    }
    assert audit(program).ok


def test_the_command_takes_a_file(tmp_path):
    torch.export.save(exported(net(), inputs()), tmp_path / "net.pt2")
    (tmp_path / "text.pt2").write_text("no archive")
    assert forked("audit", "net.pt2", cwd=tmp_path).status == 0
    for arguments, cause in [
        (["text.pt2"], "text.pt2: torch.export.load cannot read it"),
        (["absent.pt2"], "absent.pt2: No such file"),
        (["net.pt2", "--pipeline", "dynamo"], "dynamo needs the model itself"),
    ]:
        ran = forked("audit", *arguments, cwd=tmp_path)
        assert ran.status == 2 and cause in ran.text


def test_a_program_without_example_inputs_needs_some():
    program = exported(net(), inputs())
    program.example_inputs = None
    with pytest.raises(InputError, match="no example inputs"):
        audit(program)
    assert audit(program, inputs()).ok
