import ipaddress
import re
import shutil
import subprocess
import sys

import pytest
import torch

from raydent import RaydentError
from raydent.distributed.train_job import run_train_job
from raydent.model.pretrained import PretrainedModel
from raydent.model.serialization import read_model
from raydent.storage import ensure_local_copy, open_blob_store, publish_directory
from raydent.storage.lock import acquire_lock
from raydent.training.config import apply_overrides
from tests.system_tools import require_programs

ADDRESS = re.compile(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')


def find_non_loopback_calls(trace):
    def is_loopback(text):
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    return [line for line in trace if not all(map(is_loopback, ADDRESS.findall(line)))]


def test_trace_filter_separates_loopback_addresses():
    inside = ['inet_addr("127.0.0.1")', 'inet_pton(AF_INET6, "::ffff:127.0.0.1", &sin6_addr)']
    outside = ['inet_addr("0.0.0.0")', 'inet_pton(AF_INET6, "::", &sin6_addr)']
    assert find_non_loopback_calls(inside + outside) == outside


def test_two_workers_train_from_s3_to_s3_and_stay_on_loopback(
    s3, dataset, tiny_config, model_path, tmp_path
):
    require_programs("strace")
    with publish_directory(f"{s3}/dataset", "prepare", ()) as directory:
        shutil.copytree(
            dataset.path, directory, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
        )
    trace = tmp_path / "trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=bind,listen,connect"]
    arguments = [f"{s3}/dataset", "--out", f"{s3}/model", "--config", tiny_config]
    command = [
        sys.executable,
        "-m",
        "raydent",
        "train",
        *arguments,
        "--preset=quick",
        "--workers=2",
    ]
    result = subprocess.run(
        strace + command, cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
    lines = [line.split()[0] for line in (result.stdout + result.stderr).splitlines()]
    assert set(lines) == {f"{tiny_config}:", "Starting", "Training", "The"}, (
        result.stderr
    )  # Nothing of Ray's.

    calls = trace.read_text().splitlines()
    assert sum("listen(" in call for call in calls) > 5
    assert not find_non_loopback_calls(calls)

    metadata, pipeline = read_model(ensure_local_copy(f"{s3}/model"))
    expected_metadata, expected_pipeline = read_model(model_path)
    assert metadata == expected_metadata
    torch.testing.assert_close(
        pipeline.autoencoder.head.state_dict(),
        expected_pipeline.autoencoder.head.state_dict(),
        atol=1e-2,
        rtol=0,
    )
    assert {name.split("/")[0] for name in open_blob_store(s3).list_etags()} == {"dataset", "model"}


@pytest.fixture
def model_copy(model_path, tmp_path):
    return shutil.copytree(model_path, tmp_path / "model")


def test_finished_model_is_not_retrained(model_copy, dataset, tiny_settings, capsys):
    run_train_job(dataset.path, model_copy, tiny_settings)
    assert "already trained" in capsys.readouterr().err
    with pytest.raises(RaydentError, match="holds another model"):
        run_train_job(dataset.path, model_copy, apply_overrides(tiny_settings, {"seed": 1}))
    source = PretrainedModel.load(str(model_copy))
    with pytest.raises(RaydentError, match="holds another model"):
        run_train_job(dataset.path, model_copy, tiny_settings, source=source)
    assert [path.name for path in model_copy.parent.iterdir()] == ["model"]


def test_overwrite_rejects_foreign_file_before_training(dataset, tiny_settings, tmp_path):
    (tmp_path / "weights.safetensors").write_text("mine")
    with pytest.raises(RaydentError, match=r"weights\.safetensors exists, and raydent has no"):
        run_train_job(dataset.path, tmp_path, tiny_settings, overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == ["weights.safetensors"]


def test_concurrent_training_into_one_directory_is_rejected(dataset, tiny_settings, tmp_path):
    lock = acquire_lock(open_blob_store(tmp_path / ".model.training"), "")
    with lock, pytest.raises(RaydentError, match="another training is writing this"):
        run_train_job(dataset.path, tmp_path / "model", tiny_settings)
