"""`tandem scripts`: the code that a pod's packed commands run."""

import click

from tandem.cli.errors import InputError
from tandem.cli.reader import read_text
from tandem.manifests.packing import unpack


@click.command("scripts")
@click.option("-f", "--filename", "path", required=True, metavar="FILE", help="YAML or JSON, or - for standard input.")
def command(path: str) -> None:
    """Print the code of the scripts packed in pods, workloads or revisions. Runs none of it.

    For example: kubectl get pod POD -o yaml | tandem scripts -f -
    """
    source = "standard input" if path == "-" else path
    try:
        scripts = unpack(read_text(path))
    except ValueError as error:
        raise InputError(f"{source}: {error}; get the object again with kubectl get -o yaml") from None
    if not scripts:
        raise InputError(f"{source}: holds no packed script; give it a pod, or the output of tandem render")
    click.echo("\n\n".join(f"# {name}.py\n{code}" for name, code in scripts))
