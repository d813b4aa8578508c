"""Translate one scan on a raydent server: python serve/client.py SCAN --to old --out aged.ply

The API key, if the server has one, is read from RAYDENT_API_KEY.
"""

import argparse
import json
from pathlib import Path

import raydent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--to", required=True)
    parser.add_argument("--from", dest="source")
    parser.add_argument("--tooth")
    parser.add_argument("--outcome", choices=["slow", "typical", "fast"], default="typical")
    parser.add_argument("--sample", type=int, help="the number of a random outcome, from 1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--labels", type=Path, help="a Teeth3DS jaw's JSON file")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    arguments = parser.parse_args()
    if arguments.out.exists():
        raise SystemExit(f"{arguments.out}: already exists")
    result = raydent.Client(arguments.url).translate_file(
        arguments.scan,
        arguments.to,
        source=arguments.source,
        fdi=arguments.tooth,
        labels=arguments.labels,
        outcome=arguments.outcome,
        sample=arguments.sample,
        seed=arguments.seed,
    )
    arguments.out.write_bytes(result.content)
    summary = vars(result) | {"changes": [change.to_record() for change in result.changes]}
    del summary["content"]
    print(json.dumps(summary, indent=2))


if __name__ == "__main__":
    try:
        main()
    except (OSError, raydent.RaydentError) as error:
        raise SystemExit(str(error)) from None
