"""Everything between a record and the disk: the gate, the commit, the checkpoint and recovery."""
