"""`torch.export`, traced by Dynamo."""

from conformance.capture.exporting import export_pipeline

PIPELINE = export_pipeline(strict=True)
