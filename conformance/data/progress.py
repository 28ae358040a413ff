"""What a running audit tells its caller before it has a report."""

from conformance.data.plain import Plain


class Progress(Plain, frozen=True):
    """A pipeline has begun a stage, or has come to its verdict."""

    pipeline: str
    stage: str | None = None
    verdict: str | None = None


class Remark(Plain, frozen=True):
    """Something that was done to the model, for the report's notes."""

    text: str
