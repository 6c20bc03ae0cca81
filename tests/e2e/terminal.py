"""A real pseudo-terminal with a command as its session leader."""

import fcntl
import os
import struct
import termios
import threading
import weakref

from harness import wait_until


class Terminal:
    def __init__(self, launch, *argv, env=None, columns=80):
        self.master, self.slave = os.openpty()
        weakref.finalize(self, os.close, self.master)
        self.resize(columns)
        self.raw = bytearray()
        self.job = launch.start_command(
            *argv,
            env={"TERM": "xterm", **(env or {})},
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        try:
            while chunk := os.read(self.master, 65536):
                self.raw += chunk
        except OSError:
            return

    @property
    def text(self):
        return bytes(self.raw).decode(errors="replace").replace("\r\n", "\n")

    def resize(self, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())
        return self

    def wait_for(self, text, count=1):
        try:
            wait_until(lambda: self.text.count(text) >= count, repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen has:\n{self.text}") from None
        return self

    def settings(self):
        return termios.tcgetattr(self.master)

    def wait(self, status):
        """Waits for the exit and for all that was written."""
        self.job.wait()
        os.close(self.slave)
        self._reader.join()
        assert self.job.status == status, self.text
        return self
