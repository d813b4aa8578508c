import time

import pytest

from raydent import RaydentError
from raydent.storage import lease, open_blob_store
from raydent.storage.lock import acquire_lock
from raydent.storage.s3 import LOCK_NAME, S3BlobStore


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_S", 0.5)


def test_lock_excludes_other_processes_until_released(location):
    with acquire_lock(open_blob_store(location), "already locked") as store:
        store.write_blob("checkpoint", b"1")
        with (
            pytest.raises(RaydentError, match="already locked"),
            acquire_lock(open_blob_store(location), "already locked"),
        ):
            pass
    with acquire_lock(open_blob_store(location), "already locked") as store:
        assert store.read_blob("checkpoint") == b"1"


def test_lock_of_dead_process_is_taken_over(location):
    open_blob_store(location).write_blob(LOCK_NAME, b"stale lock")
    with acquire_lock(open_blob_store(location), "already locked"):
        pass
    assert open_blob_store(location).read_blob(LOCK_NAME) is None


def test_writer_stops_after_losing_its_lease(s3):
    with acquire_lock(open_blob_store(s3), "already locked") as store:
        open_blob_store(s3).write_blob(LOCK_NAME, b"new owner")
        open_blob_store(s3).write_blob("checkpoint", b"new owner's")
        time.sleep(2 * lease.RENEWAL_INTERVAL_S)
        for modify in (lambda: store.write_blob("checkpoint", b"stale"), store.remove_all_blobs):
            with pytest.raises(RaydentError, match="another process took its lock"):
                modify()
    assert open_blob_store(s3).read_blob("checkpoint") == b"new owner's"
    assert open_blob_store(s3).read_blob(LOCK_NAME) == b"new owner"


def test_writer_stops_while_its_lease_cannot_be_renewed(s3, monkeypatch):
    def fail_request(*_):
        raise RaydentError("timeout")

    with acquire_lock(open_blob_store(s3), "already locked") as store:
        monkeypatch.setattr(S3BlobStore, "compare_and_swap", fail_request)
        time.sleep(2 * lease.RENEWAL_INTERVAL_S)
        with pytest.raises(RaydentError, match="timeout"):
            store.write_blob("checkpoint", b"stale")
    assert open_blob_store(s3).read_blob("checkpoint") is None


def test_lease_survives_a_lost_response(s3, monkeypatch):
    compare_and_swap, results = S3BlobStore.compare_and_swap, []

    def lose_first_response(*arguments):
        results.append(compare_and_swap(*arguments))
        if len(results) == 1:
            raise RaydentError("timeout")
        return results[-1]

    with acquire_lock(open_blob_store(s3), "already locked") as store:
        monkeypatch.setattr(S3BlobStore, "compare_and_swap", lose_first_response)
        time.sleep(3 * lease.RENEWAL_INTERVAL_S)
        store.write_blob("checkpoint", b"1")
        with (
            pytest.raises(RaydentError, match="already locked"),
            acquire_lock(open_blob_store(s3), "already locked"),
        ):
            pass
    assert open_blob_store(s3).read_blob(LOCK_NAME) is None
