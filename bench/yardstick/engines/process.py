"""An Ogham server that the benchmark starts itself, so that it can watch the server's memory."""

import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from yardstick.engines.druid import POLL_SECONDS, Druid
from yardstick.engines.http import HttpError

START_SECONDS = 120
STOP_SECONDS = 60
SAMPLE_SECONDS = 0.01


def anonymous_mib(pid: int) -> int:
    """What a process holds, leaving out mapped files."""
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) >> 10


class PeakMemory(threading.Thread):
    """Samples a process's anonymous memory until the process ends."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self._pid = pid
        self.mib = 0
        self.start()

    def run(self) -> None:
        with suppress(OSError, IndexError):  # the process is gone, or has just exited
            while True:
                self.mib = max(self.mib, anonymous_mib(self._pid))
                time.sleep(SAMPLE_SECONDS)


def _free_address() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def _await_start(process: subprocess.Popen[bytes], url: str, log: Path) -> Druid:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, HttpError):
            server = Druid("ogham", url, log.parent)
            server.version()
            return server
        time.sleep(POLL_SECONDS)
    raise RuntimeError(f"the server did not start: {log.read_text()[-300:]}")


@contextmanager
def serving(
    binary: Path, folder: Path, readable: Path, limit_mib: int | None = None
) -> Iterator[tuple[Druid, PeakMemory]]:
    """A server on a free loopback port, which keeps its data and its log in `folder`."""
    address, log = _free_address(), folder / "server.log"
    command = [str(binary), "serve", "--listen", address, "--data-dir", str(folder / "data")]
    command += ["--allow-read", str(readable)]
    if limit_mib:
        command += ["--memory-limit", f"{limit_mib}MiB"]
    folder.mkdir(exist_ok=True)
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        peak = PeakMemory(process.pid)
        yield _await_start(process, f"http://{address}", log), peak
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
