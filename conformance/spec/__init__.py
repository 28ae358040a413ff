"""What users declare: cases, expectations, pipelines' names and a run's options."""
