"""`torch.export`, traced by Dynamo."""

from conformance.capture.pipelines._exporting import export_pipeline

PIPELINE = export_pipeline(strict=True)
