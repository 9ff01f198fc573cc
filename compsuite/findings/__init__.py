"""What happens to a finding after it has opened: its file, the decisions on it, `drain`, and the standing
audit.

`state/findings.py` adds each Error to the open finding for its rule and root, or opens one.
docs/findings.md describes the feature.

files          the service that writes each finding's file, whose text comes from `page`
review         the service that records `approve`, `reject` and the steps of a drain
ids            finds a finding by the start of its id
details        what `show-finding` prints
drain          the `drain` command, which sends those steps as requests
criteria       checks a finding's acceptance criteria against the disk
audit_service  the service that starts the standing audit, and records its results
audit          one audit: it lists `failures`, has `triage` judge them, and ends in an `audit_report`
ledger         the ledger as the subprocesses for criteria and audits read it
"""
