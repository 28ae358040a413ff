"""What `requires` can name."""

import sys
from types import ModuleType

import pytest

from conformance import InputError, UnsupportedError
from conformance.torch_internals.features import require


def test_an_optional_package_is_a_feature(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchao", ModuleType("torchao"))
    monkeypatch.setitem(sys.modules, "executorch", None)
    with pytest.raises(UnsupportedError, match=r"^needs executorch$"):
        require(["torchao", "executorch"], "cpu")


def test_a_misspelt_package_is_an_error():
    with pytest.raises(InputError, match="did you mean 'torchao'"):
        require(["torchoa"], "cpu")
