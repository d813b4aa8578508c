"""Normalize patient IDs and group names, so that one value has one spelling."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

_ASCII_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-") | dict.fromkeys("\u2018\u2019\u02bc", "'")
)
_SCIENTIFIC_NOTATION = re.compile(r"\d[.,](\d+)E\+(\d\d?)", re.IGNORECASE)


def normalize_identifier(text: str) -> str:
    """Remove the differences that editors and spreadsheets introduce. A clean ID is unchanged."""
    text = " ".join(unicodedata.normalize("NFC", "".join(map(_normalize_character, text))).split())
    if _SCIENTIFIC_NOTATION.fullmatch(text) and not is_rounded_number(text):
        text = f"{Decimal(text.replace(',', '.')).normalize():f}"
    return re.sub(r"^(\d+)[.,]00?$", r"\1", text)


def is_rounded_number(text: str) -> bool:
    """Return whether `text` is in scientific notation that has lost digits, as 1.23457E+11 has."""
    match = _SCIENTIFIC_NOTATION.fullmatch(text)
    return match is not None and len(match[1]) < int(match[2])


def map_to_canonical_spelling(texts: Iterable[str]) -> dict[str, str]:
    """Map `texts` that are equal after normalization and case folding to one of their spellings.

    An ASCII spelling is preferred, then lower case.
    """
    normalized = {text: normalize_identifier(text) for text in set(texts)}
    spellings = sorted(
        normalized.values(), key=lambda name: (name.isascii(), not name.endswith("."), name)
    )
    canonical = {_fold_identifier(name): name for name in spellings}
    return {text: canonical[_fold_identifier(name)] for text, name in normalized.items()}


def find_similar_identifiers(identifiers: Iterable[str]) -> list[list[str]]:
    """Return the groups of IDs that differ only in leading zeros, separators or accents."""
    groups = defaultdict(list)
    for identifier in sorted(set(identifiers)):
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", identifier.casefold()))
        tokens = re.findall(r"\d+|[^\W\d_]", text)
        groups[tuple(token.lstrip("0") for token in tokens)].append(identifier)
    return [group for group in groups.values() if len(group) > 1]


def _normalize_character(char: str) -> str:
    """Drop an invisible character and narrow a full-width one. NFKC would also rewrite "№ 5"."""
    if unicodedata.category(char) in ("Cc", "Cf") and not char.isspace():
        return ""
    is_full_width = unicodedata.east_asian_width(char) == "F"
    return unicodedata.normalize("NFKC", char) if is_full_width else char


def _fold_identifier(name: str) -> str:
    return unicodedata.normalize("NFKC", name).translate(_ASCII_PUNCTUATION).casefold().rstrip(".")
