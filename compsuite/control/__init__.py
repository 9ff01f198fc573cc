"""How a command records something: it asks the running daemon, or takes the lock and does the same itself."""
