"""Every check can say on whose word it stands, and what that cites is really in torch."""

import re

import pytest

from conformance.capture.frames import TORCH
from conformance.checks.grounds import grounds_of
from conformance.checks.rule import built_in_rules


@pytest.mark.parametrize("check", built_in_rules())
def test_a_rule_cites_what_exists(check):
    grounds = grounds_of(check)
    assert grounds.requires and re.match(r"\w+ (promises|intends) it", grounds.word)
    for name, file in re.findall(r"`(?:\w+\.)?(\w+)` \((.*?\.py)\)", grounds.word):
        assert re.search(rf"(def|class) {name}\b|{name} =", (TORCH / file).read_text())
