"""The signal handlers. Each only sets a flag, and the loop acts on it between two steps."""

import signal


class Signals:
    """Whether a stop or a reload has been asked for."""

    stop = False
    reload = False

    @classmethod
    def install(cls) -> "Signals":
        signals = cls()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signals._receive)
        return signals

    def _receive(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self.reload = True
        else:
            self.stop = True
