"""AOTAutograd's input and output descriptors, in the words that the harness uses for tensors."""

from typing import Any

_WORDS = {
    "ParamAOTInput": ("parameter {}", "target"),
    "BufferAOTInput": ("buffer {}", "target"),
    "PlainAOTInput": ("input {}", "idx"),
    "PlainAOTOutput": ("output {}", "idx"),
    "TangentAOTInput": ("tangent of {}", "output"),
    "GradAOTOutput": ("gradient of {}", "grad_of"),
    "InputMutationAOTOutput": ("mutated {}", "mutated_input"),
    "IntermediateBaseAOTOutput": ("base of {}", "base_of"),
    "ViewBaseAOTInput": ("base of {}", "base_of"),
    "SyntheticBaseAOTInput": ("base of {}", "base_of"),
    "SavedForBackwardsAOTOutput": ("saved", "idx"),
    "SavedForBackwardsNoVcCheckAOTOutput": ("saved", "idx"),
    # A subclass's inner tensors go by the name of the tensor that wraps them.
    "SubclassGetAttrAOTInput": ("{}", "base"),
    "SubclassGetAttrAOTOutput": ("{}", "base"),
}


def describe(descriptor: Any) -> str | None:
    if descriptor is None or isinstance(descriptor, str | int):
        return None if descriptor is None else str(descriptor)
    kind = type(descriptor).__name__
    if kind not in _WORDS:
        return kind
    words, attribute = _WORDS[kind]
    return words.format(describe(getattr(descriptor, attribute)))
