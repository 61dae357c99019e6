"""The page, put together from its markup, its data, its styles and its script."""

import base64
import functools
import hashlib
import importlib.resources
import json
import re
import string
from collections.abc import Sequence
from html import escape

from netgraph.monitor._report.markup import findings_markup, table_markup
from netgraph.monitor._report.run import Run

_BEFORE_THE_BODY = 'document.documentElement.className = "scripted"'
_IMPORT = re.compile(r'^import [^;]* from "\./([\w-]+\.js)";\n', re.MULTILINE)


def _asset(name: str) -> str:
    return (importlib.resources.files(__package__) / name).read_text("utf-8")


def _link(name: str, linked: dict[str, str]) -> None:
    """Each module after those that it imports. They share one scope, so their names must differ."""
    if name not in linked:
        source = _asset(f"script/{name}")
        for imported in _IMPORT.findall(source):
            _link(imported, linked)
        linked[name] = re.sub(r"(?m)^export ", "", _IMPORT.sub("", source))


@functools.cache
def _script() -> str:
    modules: dict[str, str] = {}
    _link("main.js", modules)
    libraries = [
        f"/* {name}\n{_asset(f'vendor/{name}.LICENSE.md')}*/\n{_asset(f'vendor/{file}')}"
        for name, file in (("dagre", "dagre.min.js"), ("uPlot", "uPlot.iife.min.js"))
    ]
    return "\n".join([*libraries, *modules.values()])


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def render_data(runs: Sequence[Run], version: str | None = None) -> str:
    """What the script reads. With a `version`, it asks its server for later ones."""
    rows = max(sum(len(run.outline.values) for run in runs), 1)
    data = {"runs": [run.data(rows) for run in runs], "version": version}
    if version is not None:
        data["findings"] = findings_markup(runs)
    return json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


def render_page(runs: Sequence[Run], version: str | None = None) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    policy += f"script-src {_digest(_BEFORE_THE_BODY)} {_digest(_script())}"
    page = string.Template(_asset("page.html")).substitute(
        title=escape(", ".join(run.name for run in runs)),
        policy=policy + "; connect-src 'self'" * (version is not None),
        style=_asset("vendor/uPlot.min.css") + _asset("page.css"),
        before_the_body=_BEFORE_THE_BODY,
        findings=findings_markup(runs),
        table=table_markup(runs),
        data=render_data(runs, version),
        script=_script(),
    )
    return page.encode(errors="replace").decode()  # a file's name need not be Unicode
