"""A finding as a stand-alone script that needs only torch."""
