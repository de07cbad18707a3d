"""A throwaway Temporal on loopback, in memory. The fixture `temporal` is its address."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager

import pytest

from tests.needs import missing

try:
    import temporalio  # noqa: F401
except ImportError:
    missing("temporalio is not installed (pip install '.[temporal]')")


@contextmanager
def running_temporal():
    if not (program := shutil.which("temporal")):
        missing("Temporal is not installed: no `temporal` on PATH (conda-forge has it as temporalio-cli)")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"127.0.0.1:{port}"
    unconfigured = {"PATH": os.environ["PATH"]}  # No TEMPORAL_* or OTEL_* setting may point it elsewhere.
    plain = ["--disable-config-file", "--disable-config-env"]
    quiet = ["--headless", "--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    serve = [program, "server", "start-dev", "--ip", "127.0.0.1", "--port", str(port), *plain, *quiet]
    check = [program, "operator", "namespace", "describe", "--namespace", "default", "--address", address, *plain]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(serve, stdout=log, stderr=log, env=unconfigured) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while subprocess.run(check, capture_output=True, env=unconfigured, timeout=120).returncode:
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"Temporal did not start:\n{log.read()}")
                time.sleep(0.2)
            yield address
        finally:
            server.kill()


@pytest.fixture(scope="session")
def temporal():
    with running_temporal() as address:
        yield address
