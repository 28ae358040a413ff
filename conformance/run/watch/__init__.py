"""`conformance watch`: checking the compilations that a program makes by itself.

Each watched process freezes a graph when it is used, and writes it to a folder that all share.
The process that began the watch judges them, and makes one report.
"""
