"""What the probes of export have in common."""

import io
import warnings

import torch

MODES = {"strict": True, "nonstrict": False}


def in_both_modes(observe):
    """A probe's `run`, from a function of export's `strict` argument."""
    return lambda: {mode: observe(strict) for mode, strict in MODES.items()}


def both(expected):
    return dict.fromkeys(MODES, expected)


def reloaded(program):
    saved = io.BytesIO()
    torch.export.save(program, saved)
    saved.seek(0)
    return torch.export.load(saved)


def answer(program, *args, **kwargs):
    """The exported module's result as a list, or the first line of its refusal."""
    try:
        return program.module()(*args, **kwargs).tolist()
    except Exception as error:
        return f"{type(error).__name__}: {str(error).splitlines()[0].strip()}"


def export_warnings(model, args, *, strict):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.export.export(model, args, strict=strict)
    return [str(each.message) for each in caught]
