"""Wrong numbers are red: at any scale, after another error, and when their cause is known."""

import random

import pytest
import torch
from support import run_case
from torch import nn

from conformance import Case, audit
from conformance.data.results import Status
from tools.faults.result_faults import outcomes

aten = torch.ops.aten


def times(factor):
    def scaled(module, inputs):
        return lambda *args: [output * factor for output in module(*args)]

    return scaled


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.bfloat16, 1e-5), (torch.float16, 1e-3), (torch.float32, 1e-7)]
)
def test_every_damaged_result_is_caught(dtype, scale):
    changed, caught, false_alarms = outcomes(dtype, scale)
    assert changed.total() == 36 and caught == changed and not false_alarms


def test_a_sum_that_cancels_may_be_reordered():
    def reordered(module, inputs):
        return lambda x: [x.flip(0).cumsum(0)[-1]]

    def inputs():
        half = torch.randn(500) * 1000
        return (torch.cat([half, -half]),)

    case = Case(lambda: lambda x: x.cumsum(0)[-1], inputs, backends=[reordered])
    assert run_case(case, "backend-reordered").status is Status.PASSED


def test_a_known_miscompilation_is_named_first_and_excuses_nothing():
    def spectral():
        return nn.utils.spectral_norm(nn.Linear(4, 4)), (torch.randn(4, 4),)

    result = audit(spectral, pipelines=["inductor"], stop_after=["post_grad"], check=False)
    assert not result.ok
    assert str(result).startswith(
        "This model's gradients are wrong, by the known defect backward-recomputes-from-overwr"
    )


def test_a_defect_whose_other_signs_are_absent_is_not_named():
    def drawing(x):
        random.random()
        return x.sin()

    case = Case(lambda: drawing, lambda: (torch.randn(4),), backends=[times(3)])
    (finding,) = run_case(case, "backend-scaled").unexplained
    assert finding.check == "outputs" and finding.cause is None


def test_a_stage_inherits_only_the_same_wrong_value():
    def multiplying_by(factor, name):
        def rewrite(module):
            (node,) = module.graph.find_nodes(op="call_function", target=aten.mul.Tensor)
            node.args, node.meta["seen by"] = (node.args[0], factor), name

        rewrite.__name__ = name
        return rewrite

    passes = [multiplying_by(3, "first"), multiplying_by(3, "same"), multiplying_by(5, "other")]
    case = Case(lambda: lambda x: x * 2, lambda: (torch.randn(4),), passes={"captured": passes})
    wrong = [finding for finding in run_case(case, "export_nonstrict").findings if finding.size]
    assert [finding.stage for finding in wrong] == ["pass:first", "pass:other"]


def linear(width=4):
    return nn.Sequential(nn.Linear(4, width)), (torch.ones(2, 4),)


def test_an_accepted_error_holds_for_that_model_up_to_about_its_size(tmp_path):
    options = {"inference": True, "known": tmp_path / "known.toml", "check": False}
    model = linear()
    assert audit(*model, backends=[times(1.002)], accept=True, **options).ok
    assert audit(*model, backends=[times(1.0021)], **options).ok
    grown = audit(*model, backends=[times(1.02)], **options)
    assert not grown.ok and "is now larger than the entry" in str(grown)
    assert not audit(*linear(5), backends=[times(1.002)], **options).ok


def test_an_accepted_nan_excuses_no_other_error(tmp_path):
    options = {"inference": True, "known": tmp_path / "known.toml", "check": False}
    assert audit(linear, backends=[times(torch.nan)], accept=True, **options).ok
    assert not audit(linear, backends=[times(-500)], **options).ok


def test_an_accepted_exception_holds_for_its_whole_message(tmp_path):
    def raising(message):
        def backend(module, inputs):
            raise ValueError(message)

        return [backend]

    known = tmp_path / "known.toml"
    known.touch(0o640)
    options = {"inference": True, "known": known, "check": False}
    assert audit(linear, backends=raising("rank 3\x7f in /a b/c.py:1"), accept=True, **options).ok
    assert audit(linear, backends=raising("rank 3\x7f in /d/e/c.py:27"), **options).ok
    assert not audit(linear, backends=raising("rank 4\x7f in /a b/c.py:1"), **options).ok
    assert known.stat().st_mode & 0o777 == 0o640
