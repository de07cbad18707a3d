"""A test that lacks a server or a browser is skipped, except in CI."""

import os

import pytest


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"{what}, and CI may not skip these tests.")
    pytest.skip(f"{what}.", allow_module_level=True)
