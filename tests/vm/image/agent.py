#!/usr/bin/python3
"""Runs the host's scripts in the guest. Each request and each answer is a JSON line on a serial port."""

import json
import subprocess
import tempfile

PORT = "/dev/virtio-ports/agent"


def run(script, timeout):
    """Output goes to files, since a background process would keep a pipe open."""
    with tempfile.TemporaryFile(dir="/run") as out, tempfile.TemporaryFile(dir="/run") as err:
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            process.kill()
        out.seek(0)
        err.seek(0)
        stdout, stderr = (file.read().decode(errors="surrogateescape") for file in (out, err))
    return {"returncode": process.returncode, "stdout": stdout, "stderr": stderr}


def main():
    with open(PORT, "r+b", buffering=0) as port:
        requests, answers = (open(port.fileno(), mode, closefd=False) for mode in "rw")  # noqa: SIM115
        print(json.dumps("ready"), file=answers, flush=True)
        for line in requests:
            print(json.dumps(run(**json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
