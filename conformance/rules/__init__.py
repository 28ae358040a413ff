"""What the files of `fields/` are written with: rules, their outcomes, and exemptions."""
