"""Group files by patient from their names, for a manifest without a `patient` column."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

# A larger group indicates that the removed part of the name is a serial number, not a visit.
_MAX_FILES_PER_PATIENT = 32
_VISIT_OR_SIDE = re.compile(
    r"(?<![a-z0-9])(?:"
    r"(?:visit|session|ses|timepoint|follow[-_ ]?up|recall|year|month)[-_ ]?\d{1,2}|[tv]\d"
    r"|baseline|follow[-_ ]?up|before|after|pre|post|left|right|upper|lower"
    r"|(?:19|20)\d\d[-_.][01]\d[-_.][0-3]\d"
    r")(?![a-z0-9])"
)
_TOOTH_OR_DATE = re.compile(r"(?:fdi|tooth)?[1-4][4-8]|(?:19|20)\d\d(?:[01]\d[0-3]\d)?")


def infer_patients(files: Iterable[str]) -> dict[str, str]:
    """Map the `files` whose names differ only in a visit, date, side or tooth to a shared ID."""
    tokens_by_file = {file: _tokenize_name(file) for file in set(files)}
    # In "site1_14", 14 is a serial number and not a tooth if "site1_13" also exists.
    serial_prefixes = {
        tokens[:index]
        for tokens in tokens_by_file.values()
        for index, token in enumerate(tokens)
        if token.isdigit() and not _TOOTH_OR_DATE.fullmatch(token)
    }
    groups = defaultdict(list)
    for file, tokens in tokens_by_file.items():
        id_tokens = [
            token
            for index, token in enumerate(tokens)
            if tokens[:index] in serial_prefixes or not _is_tooth_or_date(token, tokens[:index])
        ]
        groups["_".join(id_tokens)].append(file)
    size_limit = min(_MAX_FILES_PER_PATIENT, len(tokens_by_file) // 2)
    return {
        file: patient
        for patient, group in groups.items()
        if patient and 1 < len(group) <= size_limit
        for file in group
    }


def _tokenize_name(file: str) -> tuple[str, ...]:
    """Return the words and numbers of the path, without its suffix, visit or side."""
    name = _VISIT_OR_SIDE.sub(" ", file.removesuffix(PurePosixPath(file).suffix).casefold())
    return tuple(re.findall(r"[^\W_]+", name))


def _is_tooth_or_date(token: str, preceding_tokens: tuple[str, ...]) -> bool:
    """The first token with a digit is an ID: 16 is the patient in "scan_16.ply"."""
    return bool(_TOOTH_OR_DATE.fullmatch(token) and re.search(r"\d", "".join(preceding_tokens)))
