"""The worker process: all that touches a root happens here, so that a dead mount never hangs the loop.

Processes rather than threads, because a thread that makes many small system calls waits for the
interpreter lock after each, and because a stuck process can be killed. Keep its imports light.

    main.py       the fork server, and a worker's loop
    protocol.py   the messages
    channel.py    a worker's end of the socket
    listing.py    the job that lists folders
    probing.py    the job that examines paths, with names.py and sniffing.py
    attributes.py reads extended attributes and flags
    versions.py   stages the content of the files that are to be kept
    volume.py     identifies the folder at a volume, which every job checks first
    folders.py    opens folders without following links
"""
