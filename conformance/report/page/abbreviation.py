"""Short forms of long names, which keep what tells each from the others."""

from collections import defaultdict
from collections.abc import Iterable

from conformance.data.annotations import Annotation, annotation_text

_FITS = 20  # characters; what a row has room for at a laptop's width
_QUOTES = "'\""


def abbreviate(paths: Iterable[str]) -> dict[str, str]:
    """Map each dotted path to a short form, as `model.layers.3.attn.q_proj` to `…3…q_proj`."""
    parts = {path: path.split(".")[::-1] for path in paths}
    having: dict[tuple[int, str], set[str]] = defaultdict(set)
    for path, backwards in parts.items():
        for part in enumerate(backwards):
            having[part].add(path)
    return {
        path: _drop_needless(backwards, having) if len(path) > _FITS else path
        for path, backwards in parts.items()
    }


def _drop_needless(backwards: list[str], having: dict[tuple[int, str], set[str]]) -> str:
    """Drop each part of a path that is not needed to tell it from the others.

    Parts are tried from the left, and the last one always stays.
    """

    def count_fitting(kept: list[tuple[int, str]]) -> int:
        return len(set.intersection(*sorted((having[part] for part in kept), key=len)))

    parts = kept = list(enumerate(backwards))
    fewest = count_fitting(parts)
    for part in parts[:0:-1]:
        others = [other for other in kept if other != part]
        if count_fitting(others) == fewest:
            kept = others
    text = ""
    for part in reversed(parts):
        if part in kept:
            text += part[1] if text[-1:] in ("", "…") else f".{part[1]}"
        elif not text.endswith("…"):
            text += "…"
    return text


class ShortAnnotations:
    """Shortens each annotation of one cell to a few characters, for the end of a row."""

    def __init__(self, annotations: Iterable[Annotation]) -> None:
        present = list(filter(None, annotations))
        self._all_fit = all(len(annotation_text(tags)) <= _FITS for tags in present)
        keys = {key for tags in present for key in tags}
        self._varying = {key for key in keys if len({tags.get(key) for tags in present}) > 1}
        self._short = {
            key: abbreviate({tags[key].strip(_QUOTES) for tags in present if key in tags})
            for key in keys
        }

    def __call__(self, annotation: Annotation) -> str:
        if not annotation:
            return ""
        if self._all_fit:
            return annotation_text(annotation)
        keys = self._varying.intersection(annotation) or annotation.keys()
        short = {key: self._short[key][annotation[key].strip(_QUOTES)] for key in keys}
        text = annotation_text(short)
        is_the_only_key = len(short) == 1 and len(self._short) == 1
        return next(iter(short.values())) if is_the_only_key else text
