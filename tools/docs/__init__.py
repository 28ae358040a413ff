"""Generate the pages of docs/generated/."""
