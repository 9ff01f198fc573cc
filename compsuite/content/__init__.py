"""Kept content: the versions of the files that `[content]` selects, in `content/` under their SHA-256.

The way of one version:

    a worker writes the bytes that it has hashed to a staged file      watcher/worker/versions.py
    the commit of the file's event also gets a RETAIN `keep`           keeper.py
    a thread syncs the staged file, and it is renamed to its hash      store.py
    when no file has it any more, a RETAIN `retire` starts its age     keeper.py
    it is removed, and a RETAIN `evict` says so                        eviction.py

So a file under its final name is always whole and on the record, and the recording waits for no extra sync.

    selection   which paths are kept
    warnings    raises `content-not-kept`
    records     makes the RETAIN records
    service     ties those steps into the daemon, and answers `forget`
    owners      which paths a version belongs to, for `forget`
    search      finds signed records in the ledger, newest first
    versions    which version a path had when, for `diff` and `show`
    reading     reads a version, and checks it against its hash
    diff        the unified diff
"""
