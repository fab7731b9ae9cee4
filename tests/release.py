"""Describes the public API as data, and records a release's API and pickles in tests/stored.

Run it with an interpreter that has the release installed, and only for a new release: the
stored files are what later commits are held to.

    python tests/release.py version-2
"""

import argparse
import enum
import importlib
import inspect
import io
import json
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest import mock

import lamport_core as lc
from lamport_core import cli, errors, protocols, services, trace

TESTS = Path(__file__).resolve().parent
STORED = TESTS / "stored"

SUBMODULES = ["errors", "kombu", "pure", "protocols", "group", "services", "trace", "cli"]
MODULES = ["lamport_core", *(f"lamport_core.{name}" for name in SUBMODULES)]

# Those that a program reaches through syntax or a built-in function.
SPECIAL_METHODS = [
    *("__eq__", "__hash__", "__lt__", "__le__", "__gt__", "__ge__", "__or__"),
    *("__len__", "__iter__", "__getitem__", "__contains__", "__call__", "__class_getitem__"),
    *("__enter__", "__exit__", "__aenter__", "__aexit__", "__aiter__", "__anext__"),
]


def describe_api():
    modules = {}
    for module in map(importlib.import_module, MODULES):
        modules[module.__name__] = {
            name: {"kind": "attribute"} if name == "BACKEND" else describe(getattr(module, name))
            for name in module.__all__
        }
    return {"modules": modules, "commands": describe_commands(cli.main)}


def describe(value):
    if isinstance(value, type):
        return describe_class(value)
    if callable(value):
        return {"kind": "function", "parameters": describe_parameters(value)}
    return {"kind": "constant", "value": repr(value)}


def describe_parameters(function):
    described = []
    for parameter in inspect.signature(function).parameters.values():
        described.append({"name": parameter.name, "kind": parameter.kind.name})
        if parameter.default is threading.Lock:  # its repr depends on the version of Python
            described[-1]["default"] = "threading.Lock"
        elif parameter.default is not parameter.empty:
            described[-1]["default"] = repr(parameter.default)
    return described


def describe_class(cls):
    bases = [base.__name__ for base in cls.__mro__[1:] if is_public_base(base)]
    described = {"kind": "class", "bases": sorted(bases)}
    if issubclass(cls, enum.Enum):
        return described | {"members": {n: describe(m.value) for n, m in cls.__members__.items()}}
    if issubclass(cls, BaseException) and not inspect.isfunction(cls.__init__):
        described["parameters"] = describe_parameters(lambda *args: None)
    elif cls not in (trace.Trace, trace.Event):  # only `read` makes these
        described["parameters"] = describe_parameters(cls)
    if hasattr(cls, "__match_args__"):
        described["match_args"] = list(cls.__match_args__)
    if issubclass(cls, tuple):
        described["fields"] = list(cls._fields)

    # What the standard library's classes provide varies by version, and `bases` stands for it.
    own = [base for base in cls.__mro__ if not is_standard(base)]
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    members = {name: describe_member(cls, name) for name in sorted(names)}
    for name in SPECIAL_METHODS:
        if inspect.getattr_static(cls, name, None) not in (
            None,
            vars(object).get(name),
            vars(type).get(name),
        ):
            members[name] = {"kind": "special method"}
    return described | {"members": members}


def is_standard(cls):
    return cls.__module__.partition(".")[0] in sys.stdlib_module_names


def is_public_base(cls):
    if is_standard(cls):
        return cls.__name__ not in ("object", "ABC", "Generic")
    return any(cls.__name__ in importlib.import_module(name).__all__ for name in MODULES)


def describe_member(cls, name):
    member = getattr(cls, name)
    if not callable(member):
        return {"kind": "attribute"}  # a slot, a property or a tuple's field
    parameters = describe_parameters(member)
    if isinstance(inspect.getattr_static(cls, name), staticmethod) or hasattr(member, "__self__"):
        return {"kind": "static method", "parameters": parameters}
    return {"kind": "method", "parameters": parameters[1:]}


def describe_commands(main):
    parser = find_parser(main)
    described = {"lamport": describe_parser(parser)}
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for name in action.choices:
                described[f"lamport {name}"] = describe_parser(find_parser(main, name))
    return described


def find_parser(main, *command):
    """The parser that answers `--help` for this command."""
    parse = argparse.ArgumentParser.parse_known_args
    watch = mock.patch.object(
        argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=parse
    )
    with watch as watched, redirect_stdout(io.StringIO()), suppress(SystemExit):
        main([*command, "--help"])
    return watched.call_args.args[0]


def describe_parser(parser):
    positionals, flags = [], {}
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            continue
        described = {
            "nargs": action.nargs,
            "required": action.required
            if action.option_strings
            else action.nargs not in ("?", "*"),
            "default": repr(action.default),
            "choices": None if action.choices is None else sorted(action.choices),
        }
        if action.option_strings:
            flags |= dict.fromkeys(action.option_strings, described)
        else:
            positionals.append({"name": action.metavar or action.dest} | described)
    return {"positionals": positionals, "flags": flags}


# Stored pickles name these two classes and this module, so they cannot move.
class NamedClock(lc.IntClock):
    def __init__(self, name, initial):
        super().__init__(initial, max_jump=100)
        self.name = name


class SlottedClock(lc.IntClock):
    __slots__ = ("name",)


LOGS = {
    "unstamped.jsonl": """\
{"node": "B", "event": "reserve", "recv": "m1", "send": 2, "items": ["caf\\u00e9", 1.5]}
{"node": "A", "event": "order", "send": "m1"}
{"node": 7, "event": "edit", "send": "m3", "lamport": null}
{"node": "A", "event": "confirm", "recv": [2, "m3"]}
""",
    "stamped.jsonl": """\
{"node": "A", "event": "order", "send": "m1", "lamport": 10}
{"node": "B", "event": "reserve", "recv": "m1", "lamport": 20}
{"event": "edit", "recv": "lost", "lamport": "15@7"}
{"node": "B", "event": "ship", "lamport": 21}
""",
    "shiviz.log": """\
A {"A":1}
order
B {"A":1, "B":1}
reserve
a stray line
C {"C":1}
edit
B {"A":1, "B":2}
ship
""",
}


def values_to_pickle():
    """Writes files in the current folder, and refers to them by relative paths."""
    for name, text in LOGS.items():
        Path(name).write_text(text, "utf-8")
    log = trace.read("unstamped.jsonl")

    lc.FileClock("node.clock", 7).close()
    with mock.patch("os.path.realpath", lambda path: f"./{path}"):  # to keep the path relative
        file_clock = lc.FileClock("node.clock", 7, max_jump=100)
        unlimited_file_clock = lc.FileClock("node.clock", 7, max_jump=None)

    slotted = SlottedClock(41)
    slotted.name = "stock"
    sender = protocols.Broadcast(1, [2])
    sender.broadcast("first")
    sender.broadcast({"second": 2})
    values = {
        "Stamp": [lc.Stamp(0, 0), lc.Stamp(300, 7), lc.Stamp(lc.MAX_TIME, lc.MAX_NODE)],
        "HybridStamp": lc.HybridStamp(1_800_000_000_000, 3, 7),
        "VectorStamp": lc.VectorStamp({"shop": 2, 7: 1}),
        "Causality": {member.name: member for member in lc.Causality},
        "IntClock": lc.IntClock(41),
        "IntClock with max_jump": lc.IntClock(41, max_jump=100),
        "IntClock subclass": NamedClock("shop", 41),
        "IntClock subclass with slots": slotted,
        "FileClock": file_clock,
        "FileClock without max_jump": unlimited_file_clock,
        "errors": {name: getattr(errors, name)("the cause") for name in errors.__all__},
        "Packet": [*sender.outgoing(), protocols.Packet(1, 2, ack=lc.Stamp(9, 1), leaving=True)],
        "MutexMessage": protocols.MutexMessage("request", lc.Stamp(5, 1), lc.Stamp(5, 1)),
        "JsonFormatter": services.JsonFormatter(node="shop"),
        "Trace unstamped": log,
        "Trace stamped": trace.read("stamped.jsonl"),
        "Trace from ShiViz": trace.read("shiviz.log", format="shiviz"),
        "Event": log.find("reserve"),
        "Trace and Event": (log, log.find("reserve")),
        "Event and Trace": (log.find("reserve"), log),
        # This and the mutexes pickle only if their clock does.
        "StampFilter": services.StampFilter(file_clock),
    }
    for cls in protocols.LamportMutex, protocols.RicartAgrawalaMutex:
        mutex = values[cls.__name__] = cls(7, [1], clock=file_clock)
        mutex.request()
    return values


def write_pickles():
    """As Latin-1 text, so that a search finds the names in them."""
    written = {}
    for name, value in values_to_pickle().items():
        for protocol in 0, 2, 5:
            try:
                data = pickle.dumps(value, protocol)
            except TypeError:
                if protocol:  # protocol 0 refuses classes with slots
                    raise
            else:
                written.setdefault(name, {})[f"protocol {protocol}"] = data.decode("latin-1")
    return written


def in_backend(backend, function):
    """The result of one of this module's functions, run in a new interpreter and folder."""
    code = f"""if True:
        import json, release
        assert release.lc.BACKEND == {backend!r}
        print(json.dumps(release.{function.__name__}()))
    """
    env = {**os.environ, "LAMPORT_CORE_NO_EXTENSIONS": str(int(backend == "pure"))}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(TESTS), env.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", code]
        return json.loads(subprocess.check_output(command, env=env, cwd=folder, timeout=120))


def record(version):
    api = in_backend("native", describe_api)
    assert api == in_backend("pure", describe_api), "the backends have different APIs"
    pickles = in_backend("native", write_pickles)
    for name, forms in in_backend("pure", write_pickles).items():
        for form, data in forms.items():
            if data != pickles[name].get(form):
                pickles[name][f"{form}, pure"] = data
    for kind, content in ("api", api), ("pickles", pickles):
        with open(STORED / f"{version}.{kind}.json", "x", encoding="ascii", newline="\n") as file:
            print(json.dumps(content, indent=1), file=file)


if __name__ == "__main__":
    record(sys.argv[1])
