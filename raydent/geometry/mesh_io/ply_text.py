"""Locate the properties of each record in a text PLY file."""

import numpy as np

from raydent.geometry.mesh_io.ply_header import PlyColumn, PlyHeader, PlyTables
from raydent.geometry.mesh_io.tokenizer import TokenizedText, check_line_count


def parse_text_tables(tokens: TokenizedText, header: PlyHeader) -> PlyTables:
    """Locate every property of `header` in `tokens`, or raise `ScanError`.

    Each record is one line. Undeclared trailing values are ignored, because some writers add them.
    """
    line = int(np.searchsorted(tokens.token_offsets[tokens.first_token_indices], header.size_bytes))
    check_line_count(
        len(tokens.first_token_indices) - line, sum(element.count for element in header.elements)
    )
    tables: PlyTables = {}
    for element in header.elements:
        lines = slice(line, line + element.count)
        line_starts = indices = tokens.first_token_indices[lines]
        line_ends = line_starts + tokens.line_token_counts[lines]
        table = tables[element.name] = {}
        cause = f"has too few values for a {element.name} (truncated?)"
        for prop in element.properties:
            lengths = None
            if prop.length_dtype is not None:
                tokens.reject_invalid_tokens(indices >= line_ends, line_starts, cause)
                lengths, indices = tokens.read_integers(indices), indices + 1
                tokens.reject_invalid_tokens(
                    lengths < 0, line_starts, "has a list of negative length"
                )
            table[prop.name] = PlyColumn(prop.dtype, indices, lengths)
            indices = indices + (1 if lengths is None else lengths)
            tokens.reject_invalid_tokens(indices > line_ends, line_starts, cause)
        line += element.count
    return tables
