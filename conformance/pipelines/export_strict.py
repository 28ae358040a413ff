"""`torch.export`, traced by Dynamo."""

from conformance.pipelines._exporting import export_pipeline

PIPELINE = export_pipeline(strict=True)
