"""Commands that a test talks to while they run."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
from contextlib import contextmanager, suppress

from tests.support.programs import PATIENCE_SECONDS, SCRIPTS


@contextmanager
def started(command, *args, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    line = [SCRIPTS / command, *map(str, args)]
    with subprocess.Popen(line, start_new_session=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    """A command whose controlling terminal and output are a new pty. Its standard input is a pipe."""

    def __init__(self, process, master):
        self.process = process
        self.master = master
        self.raw = b""

    @property
    def text(self):
        return self.raw.decode(errors="replace")

    def expect(self, text):
        while text not in self.text:
            assert self._read(), self.text

    def type(self, text):
        os.write(self.master, text.encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait(PATIENCE_SECONDS)

    def screen(self):
        """The lines that are left once erased text is gone."""
        return [re.sub(r"\x1b\[[\d;]*m", "", line.split("\r\x1b[K")[-1]) for line in self.text.split("\r\n")]

    def _read(self):
        assert select.select([self.master], [], [], PATIENCE_SECONDS)[0], self.text
        with suppress(OSError):  # Linux's end of file on a pty.
            self.raw += (chunk := os.read(self.master, 65536))
            return bool(chunk)
        return False


@contextmanager
def in_terminal(command, *args, columns=100, term="xterm"):
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
    options = {"stdout": slave, "env": env | {"TERM": term}}
    with started(
        command, *args, preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0), **options
    ) as process:
        os.close(slave)
        try:
            yield Terminal(process, master)
        finally:
            os.close(master)
