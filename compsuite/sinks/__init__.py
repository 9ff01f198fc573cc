"""Delivering each Error to each configured sink, at least once and in order, without delaying the watcher.

`service.py` keeps one `SinkSender` (`sender.py`) for each sink. A sender takes Errors from its `Backlog`
(`backlog.py`) and hands them to a `Transport` (`transport.py`). There is one module for each type of
transport, and `loading.py` chooses among them. `former.py` tells a sink that was removed or changed of that
change, and `skipping.py` gives up an Error that a sink refuses.
"""
