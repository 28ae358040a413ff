"""What a version of torch says: whether it is a release, or which releases it lies between."""

from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

_MOST_PATCHES = 10  # of one minor version
_LAST_MINOR = 999  # stands for the last minor version before a new major one


def is_release(torch: str) -> bool:
    """Whether this is a release, and not a nightly, a release candidate or a source build."""
    version = Version(torch)
    return not version.is_prerelease and not (version.local or "").startswith("git")


@cache
def releases_around(torch: str) -> tuple[str, ...]:
    """Return the releases whose defects this torch may have, oldest first.

    `2.14.0a0+git1234567` is any commit from the branching of 2.13 to the release of 2.14.0.
    """
    version = Version(torch)
    major, minor, micro = version.major, version.minor, version.micro
    if not version.is_prerelease:
        return (version.base_version,)
    if micro:
        return f"{major}.{minor}.{micro - 1}", version.base_version
    before = f"{major}.{minor - 1}" if minor else f"{major - 1}.{_LAST_MINOR}"
    return *(f"{before}.{patch}" for patch in range(_MOST_PATCHES)), version.base_version


@cache
def is_in_range(release: str, specifier: str) -> bool:
    return SpecifierSet(specifier).contains(release)
