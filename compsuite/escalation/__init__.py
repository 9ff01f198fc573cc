"""The gate, and the ways in which what passes it reaches a person."""
