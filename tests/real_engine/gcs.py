"""A stand-in for Google Cloud Storage: its token exchange, its listing and its downloads."""

import base64
import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

_TOKEN = "issued-for-the-key"
_OBJECTS = "/storage/v1/b/weights/o"


class _Handler(BaseHTTPRequestHandler):
    def send(self, status, body):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send(200, {"access_token": _TOKEN, "expires_in": 3600})

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        name = unquote(url.path.partition(f"{_OBJECTS}/")[2])
        if self.headers["Authorization"] != f"Bearer {_TOKEN}":
            self.send(403, {})
        elif url.path == _OBJECTS:
            (prefix,) = parse_qs(url.query)["prefix"]
            items = [
                {"name": key, "size": str(len(body)), "md5Hash": base64.b64encode(hashlib.md5(body).digest()).decode()}
                for key, body in objects.items()
                if key.startswith(prefix)
            ]
            self.send(200, {"items": items})
        else:
            self.send(*((200, objects[name]) if name in objects else (404, {})))

    def log_message(self, *_):
        pass


@contextmanager
def serving(listener, objects):
    """Yields the variables of a Secret that may read `objects`, in the bucket `weights`."""
    url = "http://{}:{}".format(*listener.getsockname())
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key = {"type": "service_account", "client_email": "reader@example.com", "project_id": "test"}
    key |= {"private_key": pem.decode(), "token_uri": f"{url}/token"}
    with ThreadingHTTPServer(listener.getsockname(), _Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket, server.objects = listener, objects
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {"STORAGE_EMULATOR_HOST": url, "NO_GCE_CHECK": "true", "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key)}
        finally:
            server.shutdown()
