"""Map a manifest's header cells to its columns."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import product

from raydent.errors import RaydentError


def _list_aliases(nouns: str, suffixes: str = "") -> list[str]:
    """Return each of the space-separated `nouns`, alone and with each of the `suffixes`."""
    return ["".join(pair) for pair in product(nouns.split(), ["", *suffixes.split()])]


# Normalized headers in descending priority: a column uses the first one that is present.
_ALIASES = {
    "file": [
        *_list_aliases("file scanfile meshfile stlfile plyfile objfile scan mesh", "name path"),
        *_list_aliases("path stl datei dateiname fichier archivo bestand filnavn"),
    ],
    "age": _list_aliases(
        "ageatscan ageatscanning ageattimeofscan age scanage ageatvisit ageatexam "
        "ageatexamination patientage patientsage subjectage alter edad idade leeftijd alder",
        "years inyears yrs yr y",
    ),
    "birth_date": _list_aliases(
        "birthdate dateofbirth dob birthday born patientbirthdate patientdob "
        "geburtsdatum datedenaissance fechadenacimiento geboortedatum"
    ),
    "scan_date": _list_aliases(
        "scandate dateofscan datescanned scannedon acquisitiondate visitdate dateofvisit "
        "examdate examinationdate dateofexamination studydate scandatum date datum"
    ),
    "group": ["group"],
    "patient": [
        *_list_aliases(
            "patient subject participant person patienten paciente paziente",
            "id no nr num number nummer code identifier",
        ),
        *_list_aliases(
            "idpatient idpaciente patid patno patnr ptid ptno pid mrn medicalrecordnumber "
            "chartno chartnumber patientname subjectname"
        ),
    ],
    "tooth": _list_aliases(
        "tooth fdi toothfdi fditooth zahn dent diente tand", "no nr num number nummer code"
    ),
    "split": _list_aliases("split datasplit datasetsplit traintestsplit trainvaltest"),
    "exclude": [
        *_list_aliases("exclude excluded exclusion exclusions excl", "reason"),
        *_list_aliases("reasonforexclusion reasonexcluded omit ausschluss exclu excluido"),
    ],
    "include": ["include", "included"],
}
# With ages in the manifest, these usually describe something other than the domains.
_FALLBACK_GROUP_ALIASES = _list_aliases("agegroup ageband groupname domain cohort gruppe groupe")
# A unit or a format in brackets. Any other annotation, such as "(months)", changes the meaning.
_ANNOTATION = re.compile(
    r"[(\[]\s*(?:(?:in )?years?|yrs?|y|jahre|ans|anos|fdi|y(?:es)?/no?|1/0|0/1"
    r"|[dmy]+[-./][dmy]+[-./][dmy]+)\s*[)\]]"
)

COLUMN_NAMES = tuple(_ALIASES)


def normalize_header(header: str) -> str:
    """Return `header` in lower case, without accents, punctuation, spaces or a unit."""
    decomposed = unicodedata.normalize("NFKD", header).casefold()
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    return re.sub(r"[\W_]", "", _ANNOTATION.sub("", unaccented))


def is_header_row(row: Sequence[str]) -> bool:
    """Return whether `row` names a file column, and an age, birth date or group column."""
    names = set(map(normalize_header, row))
    return not names.isdisjoint(_ALIASES["file"]) and not names.isdisjoint(
        [*_ALIASES["age"], *_ALIASES["birth_date"], *_ALIASES["group"], *_FALLBACK_GROUP_ALIASES]
    )


def map_columns(header: Sequence[str]) -> dict[str, int]:
    """Return the index in `header` of each column that is present."""
    names = [normalize_header(cell) for cell in header]
    indices: dict[str, int] = {}

    def add_column(column: str, aliases: Sequence[str]) -> None:
        if name := next((alias for alias in aliases if alias in names), None):
            if names.count(name) > 1:
                raise RaydentError(f"has more than one '{column}' column; keep one")
            indices[column] = names.index(name)

    for column, aliases in _ALIASES.items():
        if column != "scan_date" or "birth_date" in indices:
            add_column(column, aliases)
    if indices.keys().isdisjoint({"age", "scan_date", "group"}):
        add_column("group", _FALLBACK_GROUP_ALIASES)
        if "group" not in indices:
            raise RaydentError(
                f"has the column {header[indices['birth_date']]!r} but no 'scan_date' column, "
                f"so ages cannot be computed; its header is {', '.join(header)[:200]!r}"
            )
    return indices
