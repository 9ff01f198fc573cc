"""The classifier: it applies the rules to an event and gives it one severity. It does no IO.

Start at `classifier.py`. The conditions that a rule can have are in `config/conditions.py`.
"""
