"""`tandem operator`."""

import asyncio
import re
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from tandem.api import units
from tandem.api.site import DEFAULT_IMAGES, PUBLIC_HUB, Site
from tandem.cli.errors import InputError
from tandem.controller.options import Options

_DEFAULT = Options()
_Function = Callable[..., None]


def _duration(_: click.Context, __: click.Parameter, value: str) -> float:
    if not re.fullmatch(units.DURATION, value) or units.seconds(value) < 2:
        raise click.BadParameter(f"{value!r} must be a duration of at least 2s, such as 30s or 10m")
    return units.seconds(value)


def _namespace(_: click.Context, __: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", value):
        raise click.BadParameter(f"{value!r} must be one namespace's name: lower-case letters, digits and '-'")
    return value


def _namespaces(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_namespace(context, parameter, value) for value in values))


def _address(_: click.Context, __: click.Parameter, value: str) -> tuple[str, int]:
    host, colon, port = value.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise click.BadParameter(f"{value!r} must be HOST:PORT, such as 127.0.0.1:8080, or :8080 for every address")
    return host.strip("[]"), int(port)


def _images(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    images = dict(DEFAULT_IMAGES)
    for value in values:
        name, _equals, reference = value.partition("=")
        if name not in images or not re.fullmatch(r"\S+", reference):
            raise click.BadParameter(f"{value!r} must be NAME=REF, with NAME one of {', '.join(images)}")
        images[name] = reference
    return images


def _url(_: click.Context, parameter: click.Parameter, value: str) -> str:
    try:
        parts = urlsplit(value)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid and (value or parameter.default):
        # The value is not repeated: it may hold a password.
        raise click.BadParameter("must be an http:// or https:// address")
    return value.rstrip("/")


def _certificates(_: click.Context, __: click.Parameter, path: Path | None) -> str:
    if path is None:
        return ""
    # Only the certificates: this text is handed on to pods, and a key in the same file must not be.
    found = re.findall(r"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", path.read_text("latin-1"))
    pem = "".join(f"{certificate}\n" for certificate in found)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError, TypeError):
        raise click.BadParameter(f"{path} must hold certificates in PEM format") from None
    return pem


def _seconds(flag: str, default: float, description: str) -> Callable[[_Function], _Function]:
    return click.option(flag, default=f"{default:g}s", metavar="DURATION", callback=_duration, help=description)


@click.command("operator", context_settings={"show_default": True})
@click.option(
    "--kubeconfig",
    type=click.Path(exists=True, dir_okay=False),
    help="Without it: $KUBECONFIG, the pod's service account, or ~/.kube/config.",
)
@click.option("--namespace", "namespaces", multiple=True, callback=_namespaces, help="Serve only this one. Repeatable.")
@click.option(
    "--operator-namespace",
    default=_DEFAULT.site.operator_namespace,
    envvar="POD_NAMESPACE",
    show_envvar=True,
    callback=_namespace,
    help="Holds the Lease; network policies admit the operator from it.",
)
@click.option("--leader-elect/--no-leader-elect", default=True, help="Write only while holding the Lease.")
@_seconds("--lease-duration", _DEFAULT.lease_duration, "How long a standby waits for a silent leader.")
@click.option(
    "--listen",
    default="{}:{}".format(*_DEFAULT.listen),
    metavar="HOST:PORT",
    callback=_address,
    help="For /metrics, /healthz and /readyz. With no HOST, on every address.",
)
@click.option("--log-format", type=click.Choice(["json", "text"]), default="json")
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"], False), default="info")
@click.option(
    "--image",
    "images",
    multiple=True,
    metavar="NAME=REF",
    callback=_images,
    help=f"Replace a default image: {', '.join(DEFAULT_IMAGES)}. Repeatable.",
)
@click.option("--hub-endpoint", default=PUBLIC_HUB, metavar="URL", callback=_url, help="The model hub.")
@click.option(
    "--hub-proxy",
    default="",
    metavar="URL",
    envvar="TANDEM_HUB_PROXY",
    show_envvar=True,
    callback=_url,
    help="A proxy for the model hub.",
)
@click.option(
    "--hub-ca-file",
    "hub_ca",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_certificates,
    help="Extra certificates to trust for the model hub.",
)
@click.option(
    "--assigned-user-ids", is_flag=True, help="Leave pods' user and group ids to the cluster, as on OpenShift."
)
@click.option("--dcgm-namespace", default=_DEFAULT.dcgm_namespace, help='Where dcgm-exporter runs; "" turns it off.')
@click.option("--dcgm-selector", default=_DEFAULT.dcgm_selector, help="Selects dcgm-exporter's pods.")
@click.option("--dcgm-port", type=click.IntRange(1, 65535), default=_DEFAULT.dcgm_port, help="Their metrics port.")
@click.option("--prometheus-url", default="", metavar="URL", callback=_url, help="Read GPU metrics from Prometheus.")
@_seconds("--resync-period", _DEFAULT.resync_period, "How often everything is listed and checked again.")
@_seconds("--watch-timeout", _DEFAULT.watch_timeout, "A silent watch is replaced after this.")
def command(log_format: str, log_level: str, **flags: Any) -> None:
    """Run the operator, in a cluster or from a kubeconfig."""
    # Imported here: they take a second, and `tandem --help` loads this module.
    from tandem.controller import health, logs, reconcile, runtime
    from tandem.kube import client

    names = ("images", "hub_endpoint", "hub_proxy", "hub_ca", "operator_namespace", "assigned_user_ids")
    site = Site(**{name: flags.pop(name) for name in names})
    logs.configure(log_format, log_level)
    try:
        asyncio.run(runtime.run(Options(site=site, **flags), reconcile.Reconciler))
    except client.CredentialsError as error:
        raise InputError(f"{error}. Pass a working --kubeconfig, or run in a pod with a service account.") from None
    except health.ListenError as error:
        raise InputError(f"{error}. Choose another address with --listen.") from None
