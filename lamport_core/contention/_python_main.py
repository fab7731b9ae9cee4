"""The program behind Python's runners. Beside what _runners.py lists, it takes

describe                            for the interpreter's version and backend
try KIND MODULE:NAME RECEIVES       for whether that clock, if it is usable, has `recv`
"""

import json
import os
import sys
import traceback

from .._backend import BACKEND
from . import _own_clocks, _python_workers


def _answer(arguments: list[str]) -> object:
    match arguments:
        case []:
            return _python_workers.ns_a_round_of_work()
        case ["describe"]:
            has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
            short = f"{sys.version_info.major}.{sys.version_info.minor}{'' if has_gil else 't'}"
            return {"short": short, "backend": BACKEND, "version": sys.version}
        case ["try", kind, strategy, receives]:
            return _own_clocks.try_out(strategy, kind, receives == "True")
    kind, strategy, *numbers = arguments
    return _python_workers.run(_python_workers.Run(kind, strategy, *map(json.loads, numbers)))


def _main() -> None:
    status = 1
    # Whatever a user's clock prints goes to standard error, and stays out of the results.
    with open(os.dup(1), "w") as results:
        os.dup2(2, 1)
        try:
            json.dump(_answer(sys.argv[1:]), results)
            status = 0
        except (_own_clocks.UnusableClockError, _python_workers.WorkerError) as error:
            print(error, file=sys.stderr)
        except Exception:
            traceback.print_exc()
    sys.stderr.flush()
    os._exit(status)  # a normal exit would wait for any thread that a user's clock started


if __name__ == "__main__":
    _main()
