"""Prove that the harness detects, by planting faults and counting how many it catches."""
