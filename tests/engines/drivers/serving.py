"""What the drivers share. They run in the engines' environments, and answer one JSON line with another."""

import contextlib
import io
import json
import os
import sys
import traceback
from unittest import mock

_answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # The engines print as they please.
sys.path.append(sys.argv[1])  # PyTorch, after the environment's own pins.


def _stay_local(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple) and arguments[1][0] not in ("127.0.0.1", "::1"):
        raise OSError("a parser has no business on the network")


sys.addaudithook(_stay_local)


def options(*parsers):
    """Every flag, as a list of its names and a list of its choices."""
    return [[one.option_strings, list(one.choices or ())] for parser in parsers for one in parser._actions]


def serve(*functions):
    by_name = {function.__name__: function for function in functions}
    for line in sys.stdin:
        name, arguments, env = json.loads(line)
        said = io.StringIO()
        try:
            with mock.patch.dict(os.environ, env), contextlib.redirect_stderr(said):
                answer = by_name[name](*arguments)
        except SystemExit:
            answer = {"error": said.getvalue()[-600:] or "exited"}
        except Exception:
            answer = {"error": traceback.format_exc()[-2500:]}
        print(json.dumps(answer, default=str), file=_answers, flush=True)
