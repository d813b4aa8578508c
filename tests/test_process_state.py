import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from raydent.process_state import enter_and_restore, restore_process_state


def test_changes_are_undone_after_an_error(monkeypatch):
    monkeypatch.setenv("RAYDENT_CHANGED", "before")
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
    generator_state = torch.get_rng_state()
    with pytest.raises(KeyError), restore_process_state():
        os.environ.update(RAYDENT_CHANGED="after", RAYDENT_ADDED="1")
        signal.signal(signal.SIGTERM, lambda *_: None)
        torch.manual_seed(12345)
        raise KeyError
    assert dict(os.environ) == environment
    assert signal.getsignal(signal.SIGTERM) == handler
    assert torch.equal(torch.get_rng_state(), generator_state)


def test_overlapping_blocks_are_restored_by_the_last():
    first, second = restore_process_state(), restore_process_state()
    first.__enter__()
    second.__enter__()
    os.environ["RAYDENT_ADDED"] = "1"
    first.__exit__(None, None, None)
    assert "RAYDENT_ADDED" in os.environ
    second.__exit__(None, None, None)
    assert "RAYDENT_ADDED" not in os.environ


def test_enter_and_restore_keeps_the_changes_of_the_block(monkeypatch):
    @contextmanager
    def set_variables():
        os.environ["RAYDENT_ON_ENTRY"] = "1"
        yield "value"
        assert "RAYDENT_ON_ENTRY" in os.environ
        os.environ["RAYDENT_ON_EXIT"] = "1"

    environment = dict(os.environ)
    with enter_and_restore(set_variables()) as value:
        monkeypatch.setenv("RAYDENT_OF_CALLER", value)
    assert dict(os.environ) == environment | {"RAYDENT_OF_CALLER": "value"}


def test_ray_token_stays_equal_to_the_one_that_ray_has_cached():
    script = """
import os
from ray._raylet import AuthenticationTokenLoader
from raydent.distributed.ray_environment import select_auth_token
from raydent.process_state import restore_process_state

os.environ["RAY_AUTH_TOKEN"] = "cached"
assert AuthenticationTokenLoader.instance().has_token(ignore_auth_mode=True)
del os.environ["RAY_AUTH_TOKEN"]
with restore_process_state():
    os.environ["RAY_AUTH_TOKEN"] = select_auth_token()
print(os.environ["RAY_AUTH_TOKEN"])
"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"cached"
