"""The local MLflow store: `mlflow.db` and the artifact directory `mlruns/` beside it.

MLflow records absolute artifact URIs and has no API that updates them, so a store that was moved
or copied is repaired with SQL.
"""

import shutil
import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from filelock import FileLock

EXPERIMENT_NAME = "raydent"
DATABASE_NAME = "mlflow.db"
ARTIFACT_DIRECTORY = "mlruns"

_STAGING_PREFIX = ".staging-"
_BUSY_TIMEOUT_S = 20
_URI_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
# The experiment that raydent created with the store. If the user has renamed it, the tags of its
# runs identify it. A database that another program created has no such row.
_RECORDED_ROOT_QUERY = f"""
    SELECT artifact_location FROM experiments
    WHERE artifact_location LIKE 'file:%/{ARTIFACT_DIRECTORY}' AND (
        name = '{EXPERIMENT_NAME}' OR name GLOB '{EXPERIMENT_NAME}-[0-9]*'
        OR experiment_id = 1 AND EXISTS (
            SELECT 1 FROM runs JOIN tags USING (run_uuid)
            WHERE runs.experiment_id = 1 AND key IN ('raydent_key', 'data_hash')
        )
    )
"""


def format_tracking_uri(database_path: Path) -> str:
    """Return the SQLite URI of `database_path`, with special characters percent-encoded."""
    return f"sqlite:///{quote(database_path.as_posix(), safe='/: ')}"


def get_database_path(tracking_uri: str) -> Path | None:
    """Return the path of the existing `mlflow.db` that `tracking_uri` names, or None."""
    if not tracking_uri.startswith("sqlite:///"):
        return None
    path = Path(unquote(tracking_uri.removeprefix("sqlite:///").partition("?")[0]))
    return path.resolve() if path.name == DATABASE_NAME and path.is_file() else None


def get_artifact_root_uri(database_path: Path) -> str:
    """Return the file URI of the artifact directory beside `database_path`."""
    return database_path.with_name(ARTIFACT_DIRECTORY).as_uri()


def create_store(database_path: Path) -> None:
    """Create the database (mode 0600) and its artifact directory (0700), unless they exist.

    Creating the tables takes seconds, so it happens in a staging file, which is then renamed. The
    next call deletes the staging file of a killed process.
    """
    from mlflow import MlflowClient

    directory = database_path.parent
    artifact_directory = directory / ARTIFACT_DIRECTORY
    if database_path.exists():
        with suppress(OSError):  # A read-only store can still be read.
            artifact_directory.mkdir(mode=0o700, exist_ok=True)
        return
    artifact_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(artifact_directory / ".lock"):
        if database_path.exists():
            return
        _remove_staging_files(directory)
        # The name is unique because MLflow caches its connections by URI.
        staging_path = artifact_directory / f"{_STAGING_PREFIX}{uuid.uuid4().hex}"
        try:
            staging_path.touch(mode=0o600)
            client = MlflowClient(format_tracking_uri(staging_path))
            client.create_experiment(EXPERIMENT_NAME, get_artifact_root_uri(database_path))
            shutil.move(staging_path, database_path)
        finally:
            _remove_staging_files(directory)


def relocate_store(database_path: Path) -> None:
    """Point the artifact URIs of a moved or copied store to the `mlruns/` beside `database_path`.

    A read-only database is left unchanged: see `resolve_artifact_uri`.
    """
    current_root = get_artifact_root_uri(database_path)
    with closing(_connect_database(database_path)) as connection:
        if _read_recorded_root(connection) in (None, current_root):
            return
        try:
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                _update_artifact_uris(connection, current_root)
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_READONLY"):
                raise


def resolve_artifact_uri(database_path: Path, artifact_uri: str) -> str:
    """Return the current location of a recorded `artifact_uri`, without writing to the database."""
    with closing(_connect_database(database_path)) as connection:
        recorded_root = _read_recorded_root(connection)
    return _rebase_uri(artifact_uri, recorded_root, get_artifact_root_uri(database_path))


def _remove_staging_files(directory: Path) -> None:
    for path in directory.glob(f"{ARTIFACT_DIRECTORY}/{_STAGING_PREFIX}*"):
        path.unlink()
    # Release 0.2.0 staged the database in a temporary directory.
    for path in list(directory.glob(f".raydent-{'?' * 8}/{DATABASE_NAME}")):
        shutil.rmtree(path.parent, ignore_errors=True)


def _connect_database(database_path: Path) -> sqlite3.Connection:
    return sqlite3.connect(database_path, timeout=_BUSY_TIMEOUT_S)


def _read_recorded_root(connection: sqlite3.Connection) -> str | None:
    table_names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    if not {"experiments", "runs", "tags"} <= table_names:
        return None
    row = connection.execute(_RECORDED_ROOT_QUERY).fetchone()
    return row[0] if row else None


def _update_artifact_uris(connection: sqlite3.Connection, current_root: str) -> None:
    recorded_root = _read_recorded_root(connection)  # Another process may have updated it.
    connection.create_function(
        "rebase_uri", 1, lambda uri: _rebase_uri(uri, recorded_root, current_root)
    )
    for table, column in _URI_COLUMNS:
        connection.execute(
            f"UPDATE {table} SET {column} = rebase_uri({column}) WHERE {column} IS NOT NULL"
        )
    # MLflow's default location, `mlruns/ID` in a past working directory, must get no new runs.
    connection.execute(
        "UPDATE experiments SET artifact_location = ? || '/' || experiment_id "
        f"WHERE artifact_location LIKE '%/{ARTIFACT_DIRECTORY}/' || experiment_id "
        "AND artifact_location NOT LIKE '%://%'",
        [current_root],
    )


def _rebase_uri(uri: str, recorded_root: str | None, current_root: str) -> str:
    """Replace the prefix `recorded_root`, which MLflow may have stored as a URI or as a path."""
    if recorded_root is None:
        return uri
    for prefix in (recorded_root, unquote(urlsplit(recorded_root).path)):
        if f"{uri}/".startswith(f"{prefix}/"):
            return current_root + uri.removeprefix(prefix)
    return uri
