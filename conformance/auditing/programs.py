"""An exported program in place of a model: in a `.pt2` file, or in memory."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any


def is_program(model: object) -> bool:
    if isinstance(model, str | Path):
        return Path(model).suffix == ".pt2"
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(model, export.ExportedProgram)


@dataclass(frozen=True)
class Exported:
    """Call it for `(model, args, kwargs)`, as any subject's function."""

    source: Any  # a path, or the program
    args: Any = None
    kwargs: Any = None

    def __call__(self) -> object:
        from conformance.pipelines.recording.saved_program import as_model

        return as_model(self.program(), self.args, self.kwargs)

    def program(self) -> Any:
        from conformance.pipelines.recording.saved_program import load_program, own_copy

        is_file = isinstance(self.source, str | Path)
        return own_copy(load_program(Path(self.source)) if is_file else self.source)
