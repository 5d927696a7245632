"""The entry point. A command's module is imported only when it runs, so that start-up stays quick."""

import atexit
import gc
import importlib
import io
import keyword
import os
import sys
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from tandem import __version__
from tandem.api.problems import Refusal
from tandem.cli.errors import InputError

COMMANDS = {
    "demo": "Serve a model in a local sandbox, with no GPU or cluster.",
    "import": "Turn another tool's manifest or command line into a Tandem one.",
    "plan": "Check a manifest against model and GPU; explain the layout.",
    "render": "Print the objects that a manifest becomes.",
    "scripts": "Print the code of the scripts packed in a pod.",
    "simulate": "Replay traffic against a manifest's autoscaling.",
    "tune": "Search for the cheapest manifest that holds its SLO.",
    "diff": "Say what applying a manifest would change and restart.",
    "status": "Show one deployment, or list them all.",
    "top": "Watch a deployment's load and latency, and name its bottleneck.",
    "logs": "Print a deployment's logs, by role and revision.",
    "bench": "Drive a deployment with load, and compare it with its SLO.",
    "promote": "End a canary's hold, and let its rollout go on.",
    "history": "List a deployment's revisions, and how each rollout ended.",
    "rollback": "Return to an earlier revision.",
    "doctor": "Check that a cluster is ready for Tandem.",
    "crds": "Print the CustomResourceDefinitions.",
    "operator": "Run the operator.",
}
EXIT_FAULT = 70
EXIT_INTERRUPTED = 130
EXIT_PIPE_CLOSED = 141


class _Tandem(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
            command: click.Command = importlib.import_module(f"tandem.cli.{module}").command
            return command
        if ctx.resilient_parsing:
            return None
        close = get_close_matches(cmd_name, COMMANDS, n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise click.UsageError(f"No such command {cmd_name!r}.{hint}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            if sys.stdout:
                sys.stdout.flush()
        except Refusal as refusal:
            raise InputError("\n".join(map(str, refusal.problems))) from None
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            # Python flushes stdout once more at exit, and would complain again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(EXIT_PIPE_CLOSED)
        return result


@click.group("tandem", cls=_Tandem, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, message="tandem %(version)s")
def cli() -> None:
    """Disaggregated LLM serving on Kubernetes."""


def main() -> None:
    # A short command would spend a fifth of its time on collecting during imports and at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals that are not UTF-8
    try:
        cli(prog_name="kubectl tandem" if Path(sys.argv[0]).stem == "kubectl-tandem" else "tandem")
    except Exception as error:
        if os.environ.get("TANDEM_DEBUG"):
            raise
        if isinstance(error, OSError):  # a full disk, a folder that cannot be written
            click.echo(f"Error: {error}", err=True)
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        click.echo(
            f"Error: {type(error).__name__}: {error}\n"
            "This is a fault in Tandem. Run it again with TANDEM_DEBUG=1 and report the output.",
            err=True,
        )
        sys.exit(EXIT_FAULT)
