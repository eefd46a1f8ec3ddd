"""A server on loopback, for tests of downloads."""

import hashlib
import http.server
import threading
import time

import numpy as np
import pytest

from algoperf.data import downloads

CONTENT = np.random.default_rng(0).bytes(300_000)


@pytest.fixture
def server(monkeypatch):
    """Serves `files`. It drops each connection after `limit` bytes, and may ignore ranges.

    It first gives the `replies`. `signed/NAME` leads to a new link, which may `expire`.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if httpd.replies:
                return self.reply(*httpd.replies.pop(0))
            if self.path.startswith("/signed/"):
                httpd.links.append(f"/{self.path.removeprefix('/signed/')}?{len(httpd.starts)}")
                return self.reply(302, {"Location": httpd.links[-1]})
            if "?" in self.path and httpd.expire.pop():
                return self.reply(403)
            content = httpd.files.get(self.path[1:].partition("?")[0])
            if content is None:
                return self.send_error(404)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            httpd.starts.append(start)
            body = content[start:] if httpd.ranges else content
            self.send_response(206 if httpd.ranges else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body[: httpd.limit])

        def reply(self, status, headers=(), body=b""):
            self.send_response(status)
            for header in dict(headers, **{"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def remote(name, content):
        url = f"http://127.0.0.1:{httpd.server_port}/{name}"
        return downloads.RemoteFile(url, len(content), hashlib.sha256(content).hexdigest())

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", lambda seconds: httpd.waits.append(seconds))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        vars(httpd).update(
            files={"file": CONTENT}, limit=None, ranges=True, starts=[], remote=remote
        )
        vars(httpd).update(replies=[], waits=[], links=[], expire=[])
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()
