"""Run MLflow on the head's loopback, with a database backup that persists after the head.

    python mlflow_server.py s3://bucket/mlflow

Artifacts are written directly to that location. The database is backup_mtime_ns there within
`BACKUP_INTERVAL_S` of a change, and a new head restores that backup.
"""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from filelock import FileLock, Timeout

from raydent import RaydentError
from raydent.atomic_write import write_file
from raydent.storage import open_blob_store

DATABASE_PATH = Path.home() / "mlflow-server/mlflow.db"
BACKUP_INTERVAL_S = 10


def run_server(location: str) -> int:
    """Run MLflow with its backup and artifacts at `location`, and return its exit status."""
    store = open_blob_store(location)
    if not DATABASE_PATH.exists() and (backup := store.read_blob(DATABASE_PATH.name)):
        write_file(DATABASE_PATH, backup)
    server = subprocess.Popen(
        [
            *(sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", "--workers=1"),
            f"--backend-store-uri=sqlite:///{DATABASE_PATH}",
            f"--artifacts-destination={store}/artifacts",
        ]
    )
    backup_mtime_ns = None
    while server.poll() is None:
        time.sleep(BACKUP_INTERVAL_S)
        try:
            if (mtime_ns := DATABASE_PATH.stat().st_mtime_ns) != backup_mtime_ns:
                with closing(sqlite3.connect(DATABASE_PATH)) as database:
                    content = database.serialize()
                store.write_blob(DATABASE_PATH.name, content)
                backup_mtime_ns = mtime_ns
        except (OSError, RaydentError, sqlite3.Error) as error:
            print(f"Cannot back up {DATABASE_PATH} to {store}: {error}", file=sys.stderr)
    return server.returncode


if __name__ == "__main__":
    DATABASE_PATH.parent.mkdir(exist_ok=True)
    try:
        with FileLock(DATABASE_PATH.with_suffix(".lock"), timeout=0):
            sys.exit(run_server(sys.argv[1]))
    except Timeout:
        print("MLflow is already running")  # `ray up` was run again.
