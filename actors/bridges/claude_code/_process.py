"""Run one program on one input, within limits of time and output.

The process is polled. The event loops' own subprocess support differs where it matters here: asyncio starts a thread
for each child, and does not report an exit while something that the program left in the background holds a pipe.
"""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio

MAX_OUTPUT = 4 * 2**20

_POLL = 0.005
# A child that the program left in the background may hold its pipes for ever, and a `tee` only for a moment.
_LINGER = 1.0


async def run_program(
    argv: Sequence[str], stdin: bytes, *, cwd: Path, env: Mapping[str, str], timeout: float
) -> subprocess.CompletedProcess[str]:
    """Raise `OSError` if it cannot start, takes too long or prints too much.

    Then, as on cancellation, its whole process group is killed. Standard error is only cut short, so that a wordy
    refusal is still a refusal.
    """
    deadline = anyio.current_time() + timeout  # Before the start, so that all of the program's time counts.
    with tempfile.TemporaryFile() as file:  # With a file as its input, the program need not read it.
        file.write(stdin)
        file.seek(0)
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            argv, bufsize=0, stdin=file, stdout=pipe, stderr=pipe, cwd=cwd, env=env, start_new_session=True
        )
    stdout, stderr = _Output(process.stdout), _Output(process.stderr)

    def read() -> bool:
        is_open = stdout.read() | stderr.read()
        if len(stdout.kept) > MAX_OUTPUT:
            raise OSError(f"it printed more than {MAX_OUTPUT // 2**20} MiB")
        return is_open

    try:
        while process.poll() is None:
            read()
            if anyio.current_time() >= deadline:
                raise TimeoutError(f"it did not finish within its timeout of {timeout:g} s")
            await anyio.sleep(_POLL)
        deadline = anyio.current_time() + _LINGER
        while read() and anyio.current_time() < deadline:
            await anyio.sleep(_POLL)
    except BaseException:
        with suppress(OSError, subprocess.TimeoutExpired):  # The group may have ended by itself.
            os.killpg(process.pid, signal.SIGKILL)
            process.wait(_LINGER)
        raise
    finally:
        stdout.pipe.close()
        stderr.pipe.close()
    return subprocess.CompletedProcess(argv, process.returncode, str(stdout), str(stderr))


class _Output:
    def __init__(self, pipe: Any) -> None:
        os.set_blocking(pipe.fileno(), False)
        self.pipe, self.kept = pipe, bytearray()

    def read(self) -> bool:
        """Take what has arrived, and return whether more may come."""
        chunk = self.pipe.read(2**20)
        if chunk and len(self.kept) <= MAX_OUTPUT:
            self.kept += chunk
        return bool(chunk != b"")

    def __str__(self) -> str:
        return self.kept.decode("utf-8-sig", "replace").strip()
