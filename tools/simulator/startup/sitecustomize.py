"""Installs the Python half of the simulated GPU, at the moment that torch or Triton is imported.

Python runs this file as it starts, since the simulator's launcher puts this folder on its path.
"""

import pkgutil
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

INSTALLERS = {
    "torch": "tools.simulator.ops:install",
    "triton.backends.nvidia.driver": "tools.simulator.triton_driver:install",
}


class InstallingLoader(SourceFileLoader):
    """Runs a module, and then hands it to its installer."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        pkgutil.resolve_name(INSTALLERS[self.name])(module)


class InstallingFinder:
    """Finds those modules where Python would, and gives them that loader."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in INSTALLERS else None
        if spec and spec.origin:
            spec.loader = InstallingLoader(name, spec.origin)
        return spec


sys.meta_path.insert(0, InstallingFinder())
