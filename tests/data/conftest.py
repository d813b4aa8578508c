import base64
import csv
import zlib

import numpy as np
import pytest

from raydent.csv_export import format_csv
from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset


@pytest.fixture(scope="session")
def prepare_rows():
    """Return a function that prepares manifest `rows` and returns the dataset and its CSV rows."""

    def run_prepare(directory, rows, output_name="dataset", **options):
        (directory / "manifest.csv").write_text(format_csv(rows))
        prepare_dataset(directory, directory / "manifest.csv", directory / output_name, **options)
        with (directory / output_name / "teeth.csv").open() as file:
            return Dataset(directory / output_name), list(csv.DictReader(file))

    return run_prepare


@pytest.fixture(scope="session")
def vtp_bytes():
    """Return a VTP serializer. `mode` is "ascii", "binary", or appended "base64" or "raw"."""

    def serialize_vtp(surface, labels, mode="base64", is_compressed=True):
        appended = b""

        def format_data_array(name, values, data_type):
            nonlocal appended
            tag = (
                f'<DataArray type="{data_type}" Name="{name}" NumberOfComponents="{values[0].size}"'
            )
            body = values.astype(data_type.lower()).tobytes()
            blocks = [np.uint32(len(body)).tobytes() + body]
            if is_compressed:
                compressed_body = zlib.compress(body)
                blocks = [
                    np.uint32([1, len(body), 0, len(compressed_body)]).tobytes(),
                    compressed_body,
                ]
            encoded = b"".join(blocks if mode == "raw" else map(base64.b64encode, blocks))
            if mode in ("ascii", "binary"):
                text = encoded.decode() if mode == "binary" else " ".join(map(str, values.flat))
                return f'{tag} format="{mode}">{text}</DataArray>'
            offset, appended = len(appended), appended + encoded
            return f'{tag} format="appended" offset="{offset}"/>'

        faces = surface.faces
        codec = 'compressor="vtkZLibDataCompressor"' * is_compressed
        head = f"""<?xml version="1.0"?><VTKFile type="PolyData" byte_order="LittleEndian" {codec}>
            <PolyData><Piece NumberOfPoints="{len(surface.vertices)}" NumberOfPolys="{len(faces)}">
            <CellData>{format_data_array("Label", labels, "Float32")}</CellData>
            <Points>{format_data_array("Points", surface.vertices, "Float32")}</Points>
            <Polys>{format_data_array("connectivity", faces.ravel(), "Int64")}
            {format_data_array("offsets", 3 * np.arange(1, len(faces) + 1), "Int64")}</Polys>
            </Piece></PolyData>""".encode()
        tail = b'<AppendedData encoding="%s">\n _%s\n</AppendedData>' % (mode.encode(), appended)
        return head + tail * bool(appended) + b"</VTKFile>"

    return serialize_vtp
