"""The content of reflections and daily summaries, which are Markdown pages made from the state.

A reflection is written after every N actions, and covers the period since the one before.
`journal/reflections.py` decides when the pages are due, and writes them.
"""
