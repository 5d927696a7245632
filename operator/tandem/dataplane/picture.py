"""A small PNG for the canary to send."""

import base64
import struct
import zlib

_SIDE = 64


def data_url(upper: bytes, lower: bytes) -> str:
    """Two bands, each of a colour given as red, green and blue."""
    rows = b"".join((b"\0" + colour * _SIDE) * (_SIDE // 2) for colour in (upper, lower))
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", _SIDE, _SIDE, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()
