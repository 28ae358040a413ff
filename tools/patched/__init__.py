"""Applying the patches to a copy of torch, and checking what they end and what they bring."""
