"""The config: its models, its built-in rules, and loading it from TOML."""
