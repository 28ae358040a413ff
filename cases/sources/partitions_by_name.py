"""Asked for a function by name, `get_source_partitions` gives one partition per call of it."""

from _partitions import ONE_PER_CALL, partitions

from conformance import Probe

case = Probe(run=lambda: partitions(["linear"], strict=False), expected=ONE_PER_CALL)
