"""The config: its models, the rule language, and loading it from TOML.

`loading.py` turns a file into the `Config` of `model.py`, with the files that `includes.py` finds and
merges. Rules are in `rules.py`, and their conditions in `conditions.py`. `compare.py` tells whether a change
reduces coverage, by the table in `decisions.py`.
"""
