"""Files are read as editors save them, and written so that nothing is lost."""

import pytest
from running import contents

from conformance.data.errors import InputError
from conformance.data.files import read_source, read_text, write_with_backup


@pytest.mark.parametrize("read", [read_source, read_text])
@pytest.mark.parametrize("start", ["", "x = 1\r\ny = 2\r\n"])
@pytest.mark.parametrize("text", ["# café", "name = 'café'"])
def test_a_file_in_cp1252_is_refused_with_its_encoding_and_line(tmp_path, read, start, text):
    (tmp_path / "a.py").write_bytes((start + text).encode("cp1252"))
    line = 3 if start else 1
    with pytest.raises(InputError, match=rf"a\.py: .*line {line} has the byte 0xe9.*cp1252"):
        read(tmp_path / "a.py")


def test_a_python_file_may_declare_its_encoding(tmp_path):
    source = "# coding: cp1252\nname = 'café'".encode("cp1252")
    (tmp_path / "a.py").write_bytes(source)
    assert read_source(tmp_path / "a.py") == source


def test_every_other_text_that_a_file_held_is_kept(tmp_path):
    for text in ("first", "first", "edited", "first", "last"):
        write_with_backup(tmp_path / "a.py", text)
    assert contents(tmp_path) == {"a.py": b"last", "a.py.bak": b"first", "a.py.2.bak": b"edited"}
