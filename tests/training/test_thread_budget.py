from types import SimpleNamespace

import torch

from raydent.training import thread_budget


def test_thread_count_follows_available_cores_and_is_restored(monkeypatch):
    clock, thread_counts = SimpleNamespace(wall_s=0, available_s=0), [4]
    monkeypatch.setattr(thread_budget, "time", SimpleNamespace(monotonic=lambda: clock.wall_s))
    monkeypatch.setattr(thread_budget, "measure_idle_and_own_seconds", lambda: clock.available_s)
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", thread_counts.append)
    with thread_budget.adapt_thread_count() as update_thread_count:
        for elapsed_s, core_count in (1, 2), (2, 2), (3, 15), (3, 0.3):
            clock.wall_s += elapsed_s
            clock.available_s += elapsed_s * core_count
            update_thread_count()
    assert thread_counts == [4, 2, 4, 1, 4]
