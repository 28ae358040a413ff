"""Checks that the installed torch has every name of the table, and calls each one that we hook.

Cells run it by themselves on a release that is not recorded. To run it alone:
`python -m conformance.torch_internals.self_test`.
"""

from collections.abc import Iterable, Iterator

from conformance.data.errors import HarnessError
from conformance.torch_internals.entries import Name
from conformance.torch_internals.hooks import require_called
from conformance.torch_internals.names import TABLE


def broken_entries(table: Iterable[Name] = TABLE) -> Iterator[str]:
    """Say what is wrong with each entry that does not work."""
    for name in table:
        try:
            if name.get() is not None and name.trigger:
                require_called(name)
        except HarnessError as error:
            yield str(error)
        except Exception as error:
            yield f"the trigger of {name} raised {error!r}"


def failures() -> tuple[str, ...]:
    """Test the whole table, once for each process."""
    return tuple(broken_entries())


if __name__ == "__main__":
    broken = failures()
    print("\n".join(broken) or f"all {len(TABLE)} entries work")
    raise SystemExit(1 if broken else 0)
