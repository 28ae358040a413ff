"""What users declare, the frozen trace and report, and the errors and files that all share."""
