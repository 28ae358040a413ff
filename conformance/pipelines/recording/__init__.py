"""What every pipeline works with: freezing graphs, running them, and recording each stage."""
