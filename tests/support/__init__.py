"""Real daemons on real files, for the tests."""
