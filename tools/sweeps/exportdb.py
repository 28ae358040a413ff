"""Run the examples that the installed torch ships in `torch._export.db` through every pipeline.

python -m tools.sweeps.exportdb [arguments for `conformance run`]
"""

import inspect
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

EXPORTS = ("export_strict", "export_nonstrict")

CASE = '''\
"""The example `{name}` of ExportDB."""

from copy import deepcopy
from functools import cache
from pathlib import Path

from torch._export.db.examples import all_examples

from conformance import Case, Rejects
from conformance.run.loading import import_file


@cache
def example():
    """Imported by the first factory, so that its tensors are seeded and on the run's device."""
    return import_file(Path(__file__).with_name("_{name}.py"))


case = Case(
    model=lambda: deepcopy(example().model),
    inputs=lambda: deepcopy(example().example_args),
    kwargs=lambda: deepcopy(getattr(example(), "example_kwargs", {{}})),
    dynamic_shapes=all_examples()["{name}"].dynamic_shapes,
    rejects=[Rejects(pipeline, Exception, "") for pipeline in {rejecting!r}],
)
'''


def write_cases(folder: Path) -> None:
    from torch._export.db.case import SupportLevel
    from torch._export.db.examples import all_examples

    for name, example in all_examples().items():
        # A copy, so that torch treats it as it does a user's file, and not as one of its own.
        shutil.copyfile(inspect.getfile(type(example.model)), folder / f"_{name}.py")
        rejecting = () if example.support_level == SupportLevel.SUPPORTED else EXPORTS
        (folder / f"{name}.py").write_text(CASE.format(name=name, rejecting=rejecting))


def main(arguments: list[str]) -> int:
    with TemporaryDirectory(prefix="exportdb-") as folder:
        write_cases(Path(folder))
        command = [sys.executable, "-m", "conformance", "run", folder, *arguments]
        return subprocess.run(command, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
