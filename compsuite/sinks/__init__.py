"""Taking each Error to each sink, at least once and in order, without holding up the watching."""
