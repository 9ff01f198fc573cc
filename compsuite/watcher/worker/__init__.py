"""The worker process: all that touches a root happens here, so that a dead mount never hangs the loop.

Processes rather than threads, because a thread that makes many small system calls waits for the
interpreter lock after each, and because a stuck process can be killed. Keep its imports light.
"""
