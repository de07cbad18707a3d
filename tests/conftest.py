import gc
import os
import signal

import pytest

gc.set_threshold(50_000)  # By default, collections take a third of the time of importing the SDKs.
# A shell's background job ignores Ctrl-C, and the processes to which tests send one would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # Tests that look for leaks then collect only what tests have made.


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_")):
            monkeypatch.delenv(name)
