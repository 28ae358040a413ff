"""Turning a finding into a stand-alone script that needs only torch."""
