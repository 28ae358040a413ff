"""`environments.toml`, which lists the releases and devices whose snapshots a folder holds."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from packaging.version import InvalidVersion, Version

from conformance.baselines.snapshots.formats import current_format
from conformance.baselines.versions import is_release
from conformance.data.errors import InputError
from conformance.data.files import edit_toml, read_format, read_toml
from conformance.data.results import Environment

ENVIRONMENTS_FILE = "environments.toml"

_HEADER = """\
# The torch releases whose snapshots are recorded here, by device.
# The base files are those of the default release, on its first device.
"""


Hardware = Literal["cpu", "cuda", "simulated"]


class EnvironmentKey(msgspec.Struct, frozen=True, order=True):
    """A device and a minor version of torch, such as `cpu-2.13`. Each has its own snapshots."""

    device: str
    minor: tuple[int, int]

    @classmethod
    @cache
    def of(cls, torch: str, device: str) -> "EnvironmentKey":
        version = Version(torch)
        return cls(device, (version.major, version.minor))

    @classmethod
    def parse(cls, text: str) -> "EnvironmentKey":
        device, _, torch = text.partition("-")
        try:
            return cls.of(torch, device)
        except InvalidVersion:
            raise InputError(f"{text!r} is no environment such as cpu-2.13") from None

    @property
    def minor_text(self) -> str:
        return f"{self.minor[0]}.{self.minor[1]}"

    def __str__(self) -> str:
        return f"{self.device}-{self.minor_text}"


class RecordedReleases(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of `environments.toml`."""

    default: str
    releases: Annotated[dict[Hardware, tuple[str, ...]], msgspec.Meta(min_length=1)]
    format: int = msgspec.field(default_factory=current_format)

    @property
    def by_key(self) -> dict[EnvironmentKey, str]:
        """The full number of the release that is recorded as each environment."""
        return {
            EnvironmentKey.of(release, device): release
            for device, releases in self.releases.items()
            for release in releases
        }

    @property
    def base(self) -> EnvironmentKey:
        """The environment whose snapshots are stored whole: the default, on the first device."""
        return EnvironmentKey.of(self.default, next(iter(self.releases)))

    def includes(self, environment: Environment) -> bool:
        """Whether the environment is recorded. A nightly or a source build never is."""
        is_listed = environment_key(environment) in self.by_key
        return is_listed and is_release(environment.torch)

    def nearest(self, key: EnvironmentKey) -> EnvironmentKey:
        """Return the newest recorded release that is not newer, on the most similar device."""
        return min(
            self.by_key,
            key=lambda candidate: (
                candidate.device != key.device,
                (candidate.device == "cpu") != (key.device == "cpu"),
                candidate.minor > key.minor,
                abs(candidate.minor[0] - key.minor[0]) * 1000
                + abs(candidate.minor[1] - key.minor[1]),
            ),
        )

    def adding(self, environment: Environment) -> "RecordedReleases":
        """Return the list with this release, in place of any with the same minor version."""
        added = {environment_key(environment): Version(environment.torch).base_version}
        return list_releases(self.by_key | added, self.base)


def list_releases(by_key: Mapping[EnvironmentKey, str], base: EnvironmentKey) -> RecordedReleases:
    """Return the list of these releases, with that of `base` as the default."""
    releases: dict[Any, tuple[str, ...]] = {key.device: () for key in (base, *by_key)}
    for key in sorted(by_key):
        releases[key.device] += (by_key[key],)
    return RecordedReleases(by_key[base], releases)


def environment_key(environment: Environment) -> EnvironmentKey:
    return EnvironmentKey.of(environment.torch, environment.hardware)


def first_recording(environment: Environment) -> RecordedReleases:
    """Return a list of just this environment, for a folder in which nothing is recorded yet."""
    key = environment_key(environment)
    return list_releases({key: Version(environment.torch).base_version}, key)


def read_recorded(folder: Path) -> RecordedReleases | None:
    """Read a folder's `environments.toml`, or return None if it has none."""
    path = folder / ENVIRONMENTS_FILE
    if not path.exists():
        return None
    read_format(path, current_format())
    recorded = read_toml(path, RecordedReleases)
    try:
        if recorded.base not in recorded.by_key:
            raise InputError(f"{path}: the default, {recorded.default}, is not among the releases")
    except InvalidVersion as error:
        raise InputError(f"{path}: {error}") from None
    return recorded


def require_recorded(folder: Path) -> RecordedReleases:
    """Read a folder's `environments.toml`, or raise if it has none."""
    recorded = read_recorded(folder)
    if recorded is None:
        raise InputError(f"{folder} is no snapshot folder: it has no {ENVIRONMENTS_FILE}")
    return recorded


def write_recorded(folder: Path, recorded: RecordedReleases) -> None:
    releases = {device: list(numbers) for device, numbers in recorded.releases.items()}
    values = {"format": recorded.format, "default": recorded.default, "releases": releases}
    edit_toml(folder / ENVIRONMENTS_FILE, values, _HEADER)
