"""Rules and facts in, one severity out. No IO."""
