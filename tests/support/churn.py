"""Steady random changes in a root, as a load for the daemon."""

import contextlib
import random
import shutil
import threading


def change_once(root, chance):
    """Make one random change below the root. One that is impossible is left out."""
    folder = root / f"d{chance.randrange(10)}"
    file = folder / f"f{chance.randrange(30)}.{'sh' if chance.random() < 0.05 else 'txt'}"
    with contextlib.suppress(OSError):
        folder.mkdir(exist_ok=True)
        match chance.choices(
            ["write", "save", "move", "delete", "move folder", "clear"], [50, 20, 10, 15, 2, 1]
        )[0]:
            case "write":
                file.write_bytes(chance.randbytes(chance.randrange(1, 5000)))
            case "save":
                temporary = folder / f".tmp{chance.random()}"
                temporary.write_bytes(chance.randbytes(100))
                temporary.rename(file)
            case "move":
                file.rename(root / f"d{chance.randrange(10)}" / f"f{chance.randrange(30)}.txt")
            case "delete":
                file.unlink()
            case "move folder":
                folder.rename(root / f"d{chance.randrange(10)}")
            case "clear":
                shutil.rmtree(folder)


@contextlib.contextmanager
def churn(root, seed, pause=0.005):
    """Keep changing the root from a thread, until the `with` block ends."""
    done, chance = threading.Event(), random.Random(seed)

    def work():
        while not done.wait(pause):
            change_once(root, chance)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
