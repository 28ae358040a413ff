"""Every check can say on whose word it stands, and what that cites is really in torch."""

import re

import pytest

from conformance.judge.fields import all_fields, requirement
from conformance.torch_internals.source_files import TORCH


@pytest.mark.parametrize("check", all_fields())
def test_a_rule_cites_what_exists(check):
    required = requirement(check)
    assert required.text and re.match(r"\w+ (promises|intends) it", required.authority)
    for name, file in re.findall(r"`(?:\w+\.)?(\w+)` \((.*?\.py)\)", required.authority):
        assert re.search(rf"(def|class) {name}\b|{name} =", (TORCH / file).read_text())
