"""After strict export, torchao's filter selects the ops of a layer under a PEFT LoRA."""

from _eager import AS_EAGER
from _exported import filter_by_name, make_lora

from conformance import Probe

case = Probe(
    run=lambda: filter_by_name(make_lora(), "base_model.model.head", strict=True),
    expected=AS_EAGER,
    requires=["torchao", "peft.LoraConfig"],
)
