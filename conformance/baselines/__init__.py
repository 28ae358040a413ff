"""What is stored beside cases: the suite, its known defects and its snapshots."""
