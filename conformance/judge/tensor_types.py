"""Comparing a declared tensor type with a real one, for the four rules that judge `val`."""

from dataclasses import dataclass

from msgspec.structs import replace

from conformance.data.plain import leaves
from conformance.data.trace import Author, GraphNode, TensorType
from conformance.judge.exemptions import Exemption
from conformance.judge.leniencies import Leniency
from conformance.judge.rule import Subject


def is_same_shape(declared: TensorType | None, real: TensorType | None) -> bool:
    """Whether the two have the same dtype, device and sizes."""
    if real is None:
        return True  # such as a gradient that the kernel was not asked for
    return (
        declared is not None
        and (declared.dtype, declared.device) == (real.dtype, real.device)
        and len(declared.shape) == len(real.shape)
        and all(
            isinstance(a, str) or a == b for a, b in zip(declared.shape, real.shape, strict=True)
        )
    )


def is_same_layout(declared: TensorType, real: TensorType) -> bool:
    if declared.strides is None or real.strides is None or 0 in real.shape:
        return True
    # No element is reached by the stride of a dimension of size one.
    strides = zip(real.shape, declared.strides, real.strides, strict=False)
    pairs = [(declared.offset, real.offset), *((a, b) for size, a, b in strides if size != 1)]
    return all(isinstance(a, str) or a == b for a, b in pairs)


def is_same_type(declared: TensorType | None, real: TensorType | None) -> bool:
    if not is_same_shape(declared, real):
        return False
    return declared is None or real is None or is_same_layout(declared, real)


def find_differing_layouts(node: GraphNode) -> list[tuple[TensorType, TensorType]]:
    """Pair the declared and real types that differ in layout, on the inputs it was traced with."""
    pairs = zip(node.val or (), node.runs[0] if node.runs else (), strict=False)
    return [(a, b.type) for a, b in pairs if a and b and not is_same_layout(a, b.type)]


def blame_meta_function(node: GraphNode) -> Author | None:
    """Return the op's meta function as an author, if that gives the node's wrong `val`."""
    maker = node.authors.get("node")
    if node.meta_function is None:
        return None
    blamed = maker.culprit if maker else None
    through = blamed and (blamed.through or blamed.name)
    return replace(maker or Author(""), culprit=replace(node.meta_function, through=through))


def _has_other_inputs(subject: Subject) -> bool:
    """Whether the node is handed on between graphs, or an input's layout differs already."""
    node = subject.node
    inputs = (subject.tied.by_key[subject.graph.name, name] for name in node.inputs)
    is_handed_on = node.kind == "input" and (not node.holds or subject.graph.role == "backward")
    return is_handed_on or any(
        find_differing_layouts(source) or source.wrong_sizes for source in inputs
    )


OTHER_INPUTS = Exemption(Leniency.LAYOUT_OF_INPUTS, ("wrong",), _has_other_inputs, trait="layout")


@dataclass(frozen=True, eq=False, slots=True)
class ByType:
    """A `val` that equals another of the same dtype, shape, device and layout.

    Compilers compute a `val` anew many times, and change it only if its type comes out new.
    """

    value: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByType) and (
            self.value is other.value or self._read_types() == other._read_types()
        )

    def _read_types(self) -> list[object]:
        from conformance.torch_internals.tensors import declared_type

        return [declared_type(leaf) or type(leaf) for leaf in leaves(self.value)]
