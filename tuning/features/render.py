"""Text from templates."""

from __future__ import annotations

import functools
import pkgutil
from typing import TYPE_CHECKING, Any

from tuning.model import layout

if TYPE_CHECKING:
    import jinja2


@functools.cache
def _environment() -> jinja2.Environment:
    import jinja2  # the agent's loop renders nothing, so it never pays for this

    def source(name: str) -> str:
        return (pkgutil.get_data("tuning.features", f"templates/{name}.j2") or b"").decode()

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(source),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    environment.filters.update(name=layout.safe_name, path=layout.safe_path)
    environment.globals["notice"] = "# Written by nodetune. Change the profile, not this file."
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)
