"""`conformance watch`: checking the compilations that a program makes by itself.

Each watched process judges its compilations as they end, and writes them to a folder that all
share. The process that began the watch makes one report from that folder.
"""
