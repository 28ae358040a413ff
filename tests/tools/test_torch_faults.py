"""A fault in torch counts as caught only by the right check at the right stage."""

from dataclasses import replace

from tools.faults import torch_faults


def test_only_the_named_check_at_the_named_stage_counts(monkeypatch, capsys):
    real = next(each for each in torch_faults.FAULTS if each.check == "source_fn")
    impostors = {
        "no finding": replace(real, change=lambda original: original),
        "first shows at captured, as source_fn": replace(real, check="annotations"),
        "first shows at captured": replace(real, stage="joint"),
        "AttributeError": replace(real, target="torch.fx.proxy:no_such_name"),
    }
    monkeypatch.setattr(torch_faults, "FAULTS", (real, *impostors.values()))
    assert not torch_faults.run_torch_faults()
    rows = [row for row in capsys.readouterr().out.splitlines() if row.startswith(real.name)]
    assert rows[0].split()[-1] == "caught"
    for row, why in zip(rows[1:], impostors, strict=True):
        assert f"ESCAPED: {why}" in row
