"""A program that was exported elsewhere. With no eager run, its own metadata is the truth."""

from dataclasses import replace

from conformance.capture.exporting import Export, export_pipeline
from conformance.capture.saved_program import NO_EAGER_RUN
from conformance.capture.stages import Capture
from conformance.data.errors import InputError
from conformance.data.messages import notify


def _run(capture: Capture) -> None:
    if capture.case.program is None:
        raise InputError("the pipeline exported_program is for an ExportedProgram or a .pt2 file")
    notify(NO_EAGER_RUN)
    Export.of_program(capture, capture.case.program()).run()


PIPELINE = replace(export_pipeline(strict=False), run=_run, while_tracing=())
