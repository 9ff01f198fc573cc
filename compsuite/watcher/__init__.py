"""The disk in, events out. Hints and scans mark paths dirty; one reconciler compares disk and index."""
