"""What a case file spells out is read without running it."""

import codecs

import pytest

from conformance.baselines.syntax import read_syntax
from conformance.data.pipelines import DEFAULT_PIPELINES


@pytest.mark.parametrize(
    ("text", "pipelines"),
    [
        ("case = Case(m, i)", DEFAULT_PIPELINES),
        ("case: Case = conformance.Case(m, i, pipelines=['eager'])", ("eager",)),
        ("case = Case(m, i, pipelines=['eager'])\ncase = Case(m, i)", DEFAULT_PIPELINES),
        ("case = Probe(f, 1)", ("probe",)),
        ("case = Case(m, i, pipelines=NAMES)", None),
        ("case = Case(**shared)", None),
        ("case = Case(m, i)\ncase = other", None),
        ("case = make(pipelines=['eager'])", None),
        ("case = Case(", None),
    ],
)
def test_pipelines_are_known_only_where_they_are_certain(tmp_path, text, pipelines):
    (tmp_path / "a.py").write_text(text)
    assert read_syntax(tmp_path / "a.py").pipelines == pipelines


def test_the_summary_and_lists_of_a_file_from_windows(tmp_path):
    text = b'"""One\r\nline.\r\n\r\nMore."""\r\ncase = make(requires=["x"])\r\ncase = wrap(case)'
    (tmp_path / "a.py").write_bytes(codecs.BOM_UTF8 + text)
    syntax = read_syntax(tmp_path / "a.py")
    assert (syntax.summary, syntax.names("requires")) == ("One line.", ("x",))
