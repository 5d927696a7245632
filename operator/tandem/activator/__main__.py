"""`python -m tandem.activator`. The operator starts it; see `tandem.manifests.activator`."""

import asyncio
import logging
import signal
from contextlib import aclosing
from functools import partial

import click

from tandem.activator import routers, server
from tandem.activator.buffer import Limits, RequestBuffer
from tandem.dataplane.http import client
from tandem.kube.client import CredentialsError

_SECONDS = click.FloatRange(min=0)


@click.command()
@click.option("--served-name", required=True, help="The model that clients ask for.")
@click.option("--adapter", "adapters", multiple=True, help="Another name that clients may ask for.")
@click.option("--discovery-service", required=True, help="The Service whose EndpointSlices list the routers.")
@click.option("--namespace", envvar="POD_NAMESPACE", show_envvar=True, required=True, help="That Service's namespace.")
@click.option(
    "--host", envvar="POD_IP", show_envvar=True, required=True, help="The address to listen on; empty for all."
)
@click.option("--max-wait", type=_SECONDS, required=True, help="Seconds to hold a request.")
@click.option("--drain-timeout", type=_SECONDS, required=True, help="Seconds to finish requests after SIGTERM.")
def main(
    served_name: str,
    discovery_service: str,
    namespace: str,
    host: str,
    max_wait: float,
    drain_timeout: float,
    adapters: tuple[str, ...],
) -> None:
    """Holds requests for a sleeping deployment until it has woken."""

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with aclosing(await routers.connect()) as api, aclosing(client()) as http:
            found = routers.Routers(http, served_name, partial(routers.addresses, api, namespace, discovery_service))
            await server.serve(
                host, served_name, http, RequestBuffer(Limits(wait=max_wait)), found, stop, drain_timeout, adapters
            )

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    try:
        asyncio.run(run())
    except CredentialsError as error:
        raise click.ClickException(f"Cannot reach Kubernetes: {error}. Run in a pod, or set KUBECONFIG.") from error
    except OSError as error:
        raise click.ClickException(f"Cannot serve on {host or 'every address'}: {error}") from error


if __name__ == "__main__":
    main()
