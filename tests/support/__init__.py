"""What the tests share, to run real daemons on real files. Start with `site.py`."""
