"""Attribution: it finds in auditd's log who made each change, and gives the event its `actors`.

    audit_log.py   follows the log file across rotations, and records its reads
    parser.py      turns its lines into calls, and what each call did to which file
    calls.py       those two as plain data; syscalls.py knows the calls by their numbers
    processes.py   turns the process of a call into an actor
    ancestry.py    which programs started that process
    history.py     keeps the recent calls, by inode and by name
    changes.py     what is known of a change when the watcher reports it
    names.py       which files have had a name
    matching.py    which calls made a change. Read this one first
    evidence.py    its result, and which of those calls are in doubt
    losses.py      raises `attribution-lost`
    attributor.py  ties those together for one log
    holding.py     stands between the watcher and its output, and holds an event until its calls are logged

Paths in auditd's log are relative to folders that it does not name, so nothing is matched by its path. Files
are matched by device and inode, names by their folder's inode and their last part, and both by time.
"""
