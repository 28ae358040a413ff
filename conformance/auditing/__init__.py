"""Any model through the pipelines and rules, with no case file and no snapshots."""
