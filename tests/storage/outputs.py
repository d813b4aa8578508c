"""Helpers for tests of output directories."""

from raydent.storage import ensure_local_copy, open_blob_store, publish_directory


def publish_files(location, files, command="train", **options):
    with publish_directory(location, command, files, **options) as directory:
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)


def read_files(location):
    directory = ensure_local_copy(location)
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in paths
        if ".raydent-output" not in path.parts
    }


def upload_directory(directory, location):
    """Copy the files of `directory` to `location`, without a record log."""
    store = open_blob_store(location)
    for name, content in read_blobs(directory).items():
        store.write_blob(name, content)


def read_blobs(location):
    """Return each file's content by name, except raydent's hidden state."""
    store = open_blob_store(location)
    names = (name for name in store.find_names("**/*.*") if not name.startswith("."))
    return {name: store.read_blob(name) for name in names}
