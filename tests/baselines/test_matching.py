"""An index of many matches answers as each match would alone."""

from hypothesis import given, settings
from hypothesis import strategies as st

from conformance.baselines.matching import Match, MatchIndex
from conformance.data.results import Finding
from conformance.data.trace import Culprit

CHECKS, NAMES = st.sampled_from(["annotations", "source_fn"]), st.sampled_from(["ab", "ac"])
PATTERNS = st.sampled_from([None, None, "ab", "a*", "a[c]", ("b", "?b")])
MATCHES = st.builds(
    Match,
    check=CHECKS,
    stage=PATTERNS,
    kind=PATTERNS,
    error=st.sampled_from([None, "b$"]),
    culprit=st.sampled_from([None, "*:ab"]),
)
FINDINGS = st.builds(
    Finding,
    CHECKS,
    NAMES,
    NAMES,
    actual=NAMES,
    culprit=st.builds(Culprit, NAMES, NAMES, st.just(1)),
)


def agrees(match, finding):
    names = {"ab": {"ab"}, "a[c]": {"ac"}, ("b", "?b"): {"ab"}}
    return (
        match.check == finding.check
        and finding.stage in names.get(match.stage, {"ab", "ac"})
        and finding.kind in names.get(match.kind, {"ab", "ac"})
        and (match.error is None or finding.actual == "ab")
        and (match.culprit is None or finding.culprit.function == "ab")
    )


@settings(max_examples=50, deadline=None, database=None, derandomize=True)
@given(st.lists(MATCHES, min_size=5, max_size=20), st.lists(FINDINGS, min_size=5, max_size=10))
def test_one_index_serves_many_findings(matches, findings):
    index = MatchIndex(matches)
    for finding in findings:
        expected = [at for at, match in enumerate(matches) if agrees(match, finding)]
        assert list(index.positions(finding, "case", "dynamo")) == expected
