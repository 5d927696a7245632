"""The proxy's configuration, and the commands that start and drain it. What users write is in table.py instead."""

from dataclasses import dataclass
from importlib.resources import files
from string import Template

from tandem.api import keys

BODY_MIB = 32
QUIET_SECONDS = 10
"""A leaving proxy stops once it has had no request for this long. It does not wait for a silent connection."""
TABLE = "table.json"
_REFUSALS = (401, 404, 405, 429)


@dataclass(frozen=True)
class Layout:
    """Where the proxy finds its files, and where it listens."""

    program: str = "/etc/tandem/program"
    routes: str = "/etc/tandem/routes"
    secrets: str = "/etc/tandem/keys"
    tls: str = "/etc/tandem/tls"
    state: str = "/run/tandem"
    host: str = "0.0.0.0"
    api_port: int = keys.HTTP_PORT
    system_port: int = keys.SYSTEM_PORT


class _Configuration(Template):
    delimiter = "%"


def _api_options(tls: bool) -> str:
    return f"backlog=4096 so_keepalive=30s:10s:3{' ssl' * tls}"


def program(layout: Layout, *, tls: bool) -> dict[str, str]:
    """The files of `layout.program`."""
    source = files(__package__)
    refusals = [f"if ($refused = {status}) {{ return {status} $refusal; }}" for status in _REFUSALS]
    certificate = [
        "# With a variable in its path, a certificate is read at each handshake.",
        "ssl_certificate $pem;",
        "ssl_certificate_key $pem;",
        "ssl_protocols TLSv1.2 TLSv1.3;",
    ]
    configuration = _Configuration((source / "nginx.conf").read_text()).substitute(
        PROGRAM=layout.program,
        TABLE=f"{layout.routes}/{TABLE}",
        KEYS=layout.secrets,
        TLS=layout.tls * tls,
        STATE=layout.state,
        BODY_MIB=BODY_MIB,
        API=f"{layout.host}:{layout.api_port} {_api_options(tls)}",
        SYSTEM=f"{layout.host}:{layout.system_port}",
        CERTIFICATE="\n        ".join(certificate if tls else ["# no TLS"]),
        ENTER="\n            ".join([*refusals, "js_content proxy.route;"]),
    )
    return {"nginx.conf": configuration, "proxy.js": (source / "proxy.js").read_text()}


def start_command(layout: Layout, *, tls: bool) -> list[str]:
    """A restarted container finds its old state. And nginx exits if told to listen on IPv6 where there is none."""
    script = f"""set -e
cd {layout.state}
rm -rf ./*
mkdir answers due running series
case "$POD_IPS" in *:*)
  echo 'listen [::]:{layout.api_port} {_api_options(tls)};' > ipv6-api.conf
  echo 'listen [::]:{layout.system_port};' > ipv6-system.conf
esac
exec nginx -e stderr -c {layout.program}/nginx.conf"""
    return ["sh", "-c", script]


def drain_command(layout: Layout, quiet_seconds: int = QUIET_SECONDS) -> list[str]:
    """nginx's own graceful stop closes idle connections at once, which loses a request that is just being sent."""
    script = f"""cd {layout.state}
touch leaving
quiet=0
while [ $quiet -lt {quiet_seconds} ]; do
  sleep 1
  if grep -qs '[1-9]' running/*; then quiet=0; else quiet=$((quiet + 1)); fi
done"""
    return ["sh", "-c", script]
