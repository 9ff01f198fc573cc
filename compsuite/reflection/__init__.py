"""Reflections and daily summaries: the state in, Markdown out."""
