from typing import Annotated

from typer import Argument, Option


def run_serve(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A directory, an s3:// address or models:/NAME@ALIAS.")
    ],
    host: Annotated[
        str, Option("--host", help="Any but loopback needs an API key in RAYDENT_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, Option("--port", min=1, max=65535)] = 8000,
    watch: Annotated[
        float,
        Option(
            "--watch", min=0, metavar="SECONDS", help="Look for a new MODEL this often; 0 is never."
        ),
    ] = 5,
    limit: Annotated[
        list[str] | None,
        Option(
            "--limit", metavar="NAME=VALUE", help="Change megabytes, vertices, seconds or pending."
        ),
    ] = None,
) -> None:
    """Translate scans over HTTP, and on a page in the browser."""
    from raydent.api.serve import build_serve_settings
    from raydent.serving.local_server import serve_until_stopped

    limits = dict(assignment.partition("=")[::2] for assignment in limit or ())
    serve_until_stopped(build_serve_settings(model, watch, limits), host, port)
