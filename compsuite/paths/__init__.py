"""Containers and patterns for absolute paths. No IO."""
