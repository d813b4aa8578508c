"""Self-contained HTML pages, with inline scripts and styles."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup


def render_page(template_name: str, **context: Any) -> str:
    """Render a file of `templates/`. Those that extend base.html need `title` and `notices`."""
    return _get_environment().get_template(template_name).render(context)


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["static"] = _read_static_file
    # Key order is display order, and NaN is not valid JSON.
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False, "allow_nan": False}
    return environment


def _read_static_file(name: str) -> Markup:
    """Return a file of `static/` verbatim. `include` would parse its braces as Jinja syntax."""
    return Markup(files(__package__).joinpath("static", name).read_text(encoding="utf-8"))
