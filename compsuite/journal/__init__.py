"""Everything between a record and the disk.

recorder       classifies each event, and escalates the Errors
commit         collects records, and commits them: the order of all writes
post_commit    what follows a commit: the lines of the audit log and of `escalations.log`, and renames
writer         ties these together for one run
checkpoint     when `.state.json` is written
reflections    when reflections and daily summaries are written
outage         a log folder that takes no writes
time_events    gaps in the watching, and steps of the clock
tamper         changes that others make to the logs
ledger_damage  changes that others make to the ledger
recovery       what a start does after a crash, with `torn_tail` and `redo`
"""
