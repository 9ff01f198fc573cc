"""A Debian guest under qemu, with no network. Scripts reach it through the agent in image/."""

import json
import select
import shlex
import subprocess
import time

from tests.support.waiting import wait_for

# Generous, since the processor is emulated and the host may be busy.
TIMEOUT_SECONDS = 300
POLL_SECONDS = 1
SHARE = "/mnt/host"
# Without address randomisation, qemu translates a library once and not again for each process.
# On a busy host, the agent's port may appear later than systemd waits by default.
KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off norandmaps"
    " systemd.default_device_timeout_sec=600"
)


class Guest:
    """Its disk is a copy-on-write layer in `scratch`. It sees `scratch/share`, read-only, as SHARE."""

    def __init__(self, image, scratch):
        self._image, self._scratch = image, scratch
        self._qemu = None
        layer = ["-f", "qcow2", "-F", "raw", "-b", image / "disk.raw", scratch / "disk.qcow2"]
        subprocess.run(["qemu-img", "create", "-q", *layer], check=True)

    def boot(self):
        """Return when the agent answers, which may be before the boot is over."""
        command = [
            "qemu-system-x86_64",
            *("-accel", "tcg", "-m", "1G", "-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
            *("-kernel", self._image / "vmlinuz", "-initrd", self._image / "initrd.img"),
            *("-append", KERNEL_OPTIONS),
            *("-drive", "file=disk.qcow2,if=virtio", "-device", "virtio-rng"),
            *("-virtfs", "local,path=share,mount_tag=host,security_model=none,readonly=on"),
            *("-chardev", "file,id=console,path=console.log,append=on", "-serial", "chardev:console"),
            *("-chardev", "stdio,id=agent,signal=off", "-device", "virtio-serial"),
            *("-device", "virtserialport,chardev=agent,name=agent"),
        ]
        self._qemu = subprocess.Popen(
            command, cwd=self._scratch, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._receive(TIMEOUT_SECONDS)
        self.sh(f"mount --mkdir -t 9p -o ro,msize=512000 host {SHARE}")

    def reboot(self):
        self.sh("systemd-run --on-active=1 --timer-property=AccuracySec=1ms systemctl poweroff")
        self._qemu.communicate(timeout=TIMEOUT_SECONDS)
        self.boot()

    def kill(self):
        """Cut the power: what the guest has not synced is lost."""
        if self._qemu and self._qemu.poll() is None:
            self._qemu.kill()
            self._qemu.communicate()

    def run(self, script, user="root", timeout=TIMEOUT_SECONDS):
        """Run a bash script, which ends at its first failure. After a timeout `returncode` is None."""
        if user != "root":
            become = f"setpriv --reuid={user} --regid={user} --init-groups"
            script = f"exec {become} bash -e -o pipefail -c {shlex.quote(script)}"
        print(json.dumps({"script": script, "timeout": timeout}), file=self._qemu.stdin, flush=True)
        return subprocess.CompletedProcess(script, **self._receive(timeout + TIMEOUT_SECONDS))

    def sh(self, script, user="root", timeout=TIMEOUT_SECONDS):
        """The output of a script that must succeed."""
        done = self.run(script, user, timeout)
        ending = "timed out" if done.returncode is None else f"ended with {done.returncode}"
        assert done.returncode == 0, f"{script}\n{ending}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def write(self, path, text):
        self.sh(f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(text)} >{path}')

    def until(self, condition, what, timeout=TIMEOUT_SECONDS, pause=POLL_SECONDS):
        return wait_for(condition, what, lambda: time.sleep(pause), timeout)

    def until_active(self, unit):
        self.until(lambda: self.run(f"systemctl is-active {unit}").returncode == 0, unit)

    def _receive(self, timeout):
        stream = self._qemu.stdout
        line = stream.readline() if select.select([stream], [], [], timeout)[0] else ""
        assert line, f"the guest does not answer. Its console is in {self._scratch / 'console.log'}"
        return json.loads(line)
