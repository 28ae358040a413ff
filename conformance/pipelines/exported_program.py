"""A program that was exported elsewhere. With no eager run, its own metadata is the truth."""

from dataclasses import replace

from conformance.basics.errors import InputError
from conformance.basics.notes import notify
from conformance.pipelines._exporting import Export, export_pipeline
from conformance.pipelines.recording.saved_program import NO_EAGER_RUN
from conformance.pipelines.recording.stages import Capture


def _run(capture: Capture) -> None:
    if capture.case.program is None:
        raise InputError("the pipeline exported_program is for an ExportedProgram or a .pt2 file")
    notify(NO_EAGER_RUN)
    Export.of_program(capture, capture.case.program()).run()


PIPELINE = replace(export_pipeline(strict=False), run=_run, while_tracing=())
