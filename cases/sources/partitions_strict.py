"""After strict export, `get_source_partitions` gives one partition for each call of a Linear."""

import torch
from _partitions import ONE_PER_CALL, partitions

from conformance import Probe

case = Probe(run=lambda: partitions([torch.nn.Linear], strict=True), expected=ONE_PER_CALL)
