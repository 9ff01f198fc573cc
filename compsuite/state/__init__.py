"""The state: everything that CompSuite remembers from one event, and one run, to the next.

It changes only by applying ledger records, so replaying the ledger gives the state that the daemon had.
`state.py` holds the whole. `codec.py`, `snapshot.py` and `load.py` store and load it. `acceptance.py`,
`tallies.py` and `findings_upgrade.py` are helpers. Each other module is one part of the state, with its
reducer.
"""
