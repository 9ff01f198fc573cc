"""Plain data: severities, events, ledger records and the lines derived from them. No IO."""
