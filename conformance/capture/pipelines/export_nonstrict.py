"""`torch.export`, traced by running the model's Python."""

from conformance.capture.exporting import export_pipeline

PIPELINE = export_pipeline(strict=False)
