"""Run the harness on many models that are not cases, to find false alarms and measure it."""
