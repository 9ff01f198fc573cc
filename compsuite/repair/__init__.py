"""`repair`: bringing a damaged log folder back to one that verifies, without hiding what has happened.

plan      asks the verifier what is wrong, and decides what to do about each piece of damage
staging   a subprocess's part: it copies files for the quarantine, and writes logs again from the ledger
losses    finds the commits that the old logs or the anchors have, and the ledger lacks
service   the daemon's part: it commits what was staged, and acknowledges the damage that is left
rejoin    puts a ledger file together again that logrotate has split
"""
