"""The report of metrics files: written once, or served while they grow."""

import http.server
import os
import secrets
import sys
import threading
import urllib.parse
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from netgraph.errors import FileError, NetError
from netgraph.io.atomic import PathLike, atomic_write, check_writable
from netgraph.monitor._playback import playbacks_of
from netgraph.monitor._report.page import render_data, render_page

_LOOPBACK = "127.0.0.1"
_LOCAL_NAMES = (_LOOPBACK, "localhost", "::1")


def write_report(metrics: PathLike | Sequence[PathLike], path: PathLike) -> None:
    """Write the page of one metrics file, or of several side by side."""
    check_writable(path)
    playbacks = playbacks_of(metrics)
    for playback in playbacks:
        playback.catch_up()
        if os.path.exists(path) and os.path.samefile(path, playback.path):
            raise FileError(f"The report would overwrite its own metrics file, {path}.")
        if not playback.has_samples:
            raise FileError(
                f"{playback.path} holds no whole sample of a blob that WatchBlobs watches."
            )
    page = render_page([each.run() for each in playbacks])
    with atomic_write(path, "w") as file:
        file.write(page)


class ReportServer(http.server.ThreadingHTTPServer):
    """Serves the page of metrics files that may still be growing, or not be there yet, at `url`.

    It listens on the loopback address only. Port 0 takes any that is free. Call `serve_forever()`.
    """

    def __init__(self, metrics: PathLike | Sequence[PathLike], port: int = 0) -> None:
        self._playbacks, self._lock = playbacks_of(metrics), threading.Lock()
        self._version = secrets.token_hex(8)
        self._catch_up()
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise NetError(
                f"Cannot serve on port {port}: {getattr(error, 'strerror', error)}."
            ) from None
        self.url = f"http://{_LOOPBACK}:{self.server_port}/"

    def _catch_up(self) -> None:
        for playback in self._playbacks:
            if os.path.exists(playback.path) and playback.catch_up():
                self._version = secrets.token_hex(8)

    def _answer(self, target: str) -> tuple[HTTPStatus, str, str]:
        """No part of a request ever names a file."""
        path, _, query = target.partition("?")
        if path not in ("/", "/data.json"):
            return HTTPStatus.NOT_FOUND, "text/plain", "There is only the report, at /."
        with self._lock:
            try:
                self._catch_up()
            except FileError as error:
                return HTTPStatus.INTERNAL_SERVER_ERROR, "text/plain", str(error)
            if path != "/" and query == f"after={self._version}":
                return HTTPStatus.NO_CONTENT, "text/plain", ""
            runs = [each.run() for each in self._playbacks]
            if path == "/":
                return HTTPStatus.OK, "text/html", render_page(runs, self._version)
            return HTTPStatus.OK, "application/json", render_data(runs, self._version)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # as when a tab is closed
            super().handle_error(request, client_address)


class _Handler(http.server.BaseHTTPRequestHandler):
    server: ReportServer

    def do_GET(self) -> None:
        # Another site can point a name of its own at this address, and then read the page.
        if urllib.parse.urlsplit(f"//{self.headers['Host']}").hostname in _LOCAL_NAMES:
            status, kind, text = self.server._answer(self.path)
        else:
            status, kind, text = HTTPStatus.FORBIDDEN, "text/plain", f"Open {self.server.url}"
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The page asks every second."""
