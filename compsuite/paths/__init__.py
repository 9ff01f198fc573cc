"""Gitignore patterns and containers for absolute paths. Nothing here does IO."""
