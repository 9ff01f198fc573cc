"""The replica: each host's ledger on object storage, and the commands that read it.

The host's side:
    service       in the daemon: decides when to ship, and records the outcome
    process       the subprocess in which the shipping is done, so that the watching never waits for it
    shipper       adds objects, and notices when the replica has others than its own
    source        cuts the ledger's files into the parts that become objects
    credentials   the host's credentials file

The reader's side, which imports nothing that only Unix has:
    history       checks the objects of one history, in order
    host          lists a host's objects, and passes those that are new to their histories
    verdict       says what is wrong with a host's objects
    fleet         one row for each host
    cache         what `fleet` remembers
    fetch         builds a log folder from a history
    anchors       takes the anchors for `verify` and `repair` from a host's histories

Both use `objects` for an object's bytes. `opening` gives them a `store`, which is a folder (`folder_store`)
or a bucket (`s3_store`).
"""
