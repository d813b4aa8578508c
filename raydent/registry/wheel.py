"""Repack an installed distribution as a wheel, offline: an editable, wheel or git installation."""

import base64
import csv
import hashlib
import io
import re
from contextlib import suppress
from email.parser import BytesHeaderParser
from importlib import metadata, util
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

# An editable installation is a checkout, which may also hold scans and caches.
_SOURCE_SUFFIXES = {".py", ".typed", ".yaml", ".html", ".css", ".js", ".sh"}
# What an installer adds. direct_url.json and the editable hooks also contain local paths.
_INSTALLER_FILE = re.compile(
    r"\.\./.*|bin/.*|(.*/)?__pycache__/.*|_+editable_.*|[^/]+\.pth"
    r"|[^/]+\.dist-info/(?!(METADATA|WHEEL|entry_points\.txt|licenses/.+)$).*"
)


def build_wheel(distribution_name: str) -> tuple[Path, bytes]:
    """Return a wheel's relative path, `wheels/DIGEST/NAME.whl`, and its content.

    MLflow reuses an environment whose requirements have the same text, so the path includes a
    digest of the content: two commits may have the same version.
    """
    distribution = metadata.distribution(distribution_name)
    paths = _list_installed_files(distribution) | _list_imported_files(distribution)
    contents = {name: path.read_bytes() for name, path in sorted(paths.items()) if path.is_file()}
    wheel_name = next(filter(re.compile(r"[^/]+\.dist-info/WHEEL").fullmatch, contents), None)
    if wheel_name is None:
        raise ValueError(f"{distribution_name} was not installed from a wheel, or has no RECORD")
    stem = wheel_name.removesuffix(".dist-info/WHEEL")
    tag = BytesHeaderParser().parsebytes(contents[wheel_name]).get_all("Tag", [])[-1]
    record_name = f"{stem}.dist-info/RECORD"
    contents[record_name] = _format_record(contents, record_name)
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, content in contents.items():
            info = ZipInfo(name)  # Its default timestamp is constant.
            info.external_attr = 0o100644 << 16
            archive.writestr(info, content, ZIP_DEFLATED)
    digest = hashlib.sha256(contents[record_name]).hexdigest()[:12]
    return Path("wheels", digest, f"{stem}-{tag}.whl"), buffer.getvalue()


def list_pinned_dependencies() -> list[str]:
    """Return raydent's direct dependencies, pinned to their installed versions."""
    pins = []
    for requirement in metadata.requires("raydent") or ():
        if ";" not in requirement:  # The wheel's metadata keeps those with a marker or an extra.
            name = re.split(r"[^\w.-]", requirement)[0]
            with suppress(metadata.PackageNotFoundError):
                # An index has no local versions, such as torch's "+cpu".
                pins.append(f"{name}=={metadata.version(name).partition('+')[0]}")
    return pins


def _list_installed_files(distribution: metadata.Distribution) -> dict[str, Path]:
    """Return the files in RECORD by name. For an editable installation, it lists no source."""
    return {
        file.as_posix(): Path(str(file.locate()))
        for file in distribution.files or ()
        if not _INSTALLER_FILE.fullmatch(file.as_posix())
    }


def _list_imported_files(distribution: metadata.Distribution) -> dict[str, Path]:
    """Return the source files of the top-level modules that the entry points are in, by name."""
    paths: dict[str, Path] = {}
    for module_name in {point.module.partition(".")[0] for point in distribution.entry_points}:
        if not (spec := util.find_spec(module_name)):
            continue
        if spec.origin and not spec.submodule_search_locations:
            paths[Path(spec.origin).name] = Path(spec.origin)
        for directory in map(Path, spec.submodule_search_locations or ()):
            for path in directory.rglob("*"):
                name = PurePosixPath(module_name, *path.relative_to(directory).parts)
                is_source = name.suffix in _SOURCE_SUFFIXES or name.name == "LICENSE"
                if is_source and "/." not in str(name):
                    paths[str(name)] = path
    return paths


def _format_record(contents: dict[str, bytes], record_name: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for name, content in contents.items():
        checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        writer.writerow([name, f"sha256={checksum.decode()}", len(content)])
    writer.writerow([record_name, "", ""])
    return text.getvalue().encode()
