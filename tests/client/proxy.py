"""A proxy on loopback that fails when it is told to."""

from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


class Proxy(ThreadingHTTPServer):
    """`fault` is asked about each request: "lost" and "cut" spoil its answer, and a status stands in for the daemon."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.url = target.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        self.fault, self.paths = lambda request: None, []

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def fail_first_tries(self, fault):
        """Of every request. A retry is the same in every part."""
        failed = set()

        def decide(request):
            this = request.command, request.path, request.headers["idempotency-key"], request.body
            failed.symmetric_difference_update([this])
            return fault if this in failed else None

        self.fault = decide


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.paths.append(self.path)
        if isinstance(fault := self.server.fault(self), int):
            self._answer(fault, [("location", f"{self.server.url}/elsewhere"), ("content-length", "0")], b"")
            return
        upstream = HTTPConnection(self.server.target)
        upstream.request(self.command, self.path, self.body, dict(self.headers))
        body = (reply := upstream.getresponse()).read()
        upstream.close()
        if fault != "lost":
            self._answer(reply.status, reply.getheaders(), body[: len(body) // 2] if fault == "cut" else body)

    do_POST = do_DELETE = do_GET

    def _answer(self, status, headers, body):
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)
