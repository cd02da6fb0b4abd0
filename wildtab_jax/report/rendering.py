"""From a template and figures to one page that needs no other file."""

import base64
from typing import Any

import jinja2
from matplotlib.figure import Figure

from wildtab_jax.report.canvas import to_svg


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("wildtab_jax.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.get_template(template).render(**values)


def data_url(figure: Figure) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(to_svg(figure)).decode()}"
