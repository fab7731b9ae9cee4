"""A program that was written against a release keeps working: the API may only grow."""

import argparse
import enum
import json
from collections import namedtuple

import pytest
from release import STORED, describe, describe_api, describe_commands, in_backend

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
WIDER_NARGS = [(None, "?"), (None, "+"), (None, "*"), ("+", "*"), ("?", "*")]


def compare_each(compare, old, new, prefix=""):
    """Like each `compare_` function, yields a line for each change that could break a program."""
    for name in old:
        if name in new:
            yield from compare(old[name], new[name], prefix + name)
        else:
            yield f"{prefix}{name} is gone"


def compare_module(old, new, where):
    return compare_each(compare_value, old, new, f"{where}.")


def compare_value(old, new, where):
    for key in "kind", "value", "fields":  # one more field would break unpacking
        if key in old and old[key] != new.get(key):
            yield f"{where}: {key} changed from {old[key]} to {new.get(key)}"
            return
    for base in old.get("bases", []):
        if base not in new["bases"]:
            yield f"{where} no longer derives from {base}"
    match_args = old.get("match_args", [])
    if new.get("match_args", [])[: len(match_args)] != match_args:
        yield f"{where} no longer matches as {match_args}"
    if "parameters" in old:
        yield from compare_parameters(old["parameters"], new["parameters"], where)
    yield from compare_module(old.get("members", {}), new.get("members", {}), where)


def compare_parameters(old, new, where):
    added = list(new)
    for position, before in enumerate(old):
        name, kind = before["name"], before["kind"]
        if kind in VARIADIC:
            found = [it for it in new if it["kind"] == kind]
        elif kind == "POSITIONAL_ONLY":
            found = [it for it in new[position : position + 1] if it["kind"] in POSITIONAL]
        else:
            found = [it for it in new if it["name"] == name and it["kind"] in BY_NAME]
        if not found:
            yield f"{where}: parameter {name} is gone"
            continue
        (after,) = found
        added.remove(after)
        by_position = kind in (*POSITIONAL, "VAR_POSITIONAL")
        if by_position and (new.index(after) != position or after["kind"] == "KEYWORD_ONLY"):
            yield f"{where}: parameter {name} has moved"
        if "default" in before and before["default"] != after.get("default"):
            yield f"{where}: the default of {name} is no longer {before['default']}"
    for parameter in added:
        if "default" not in parameter and parameter["kind"] not in VARIADIC:
            yield f"{where}: parameter {parameter['name']} is new and required"


def compare_command(old, new, where):
    before, after = ({it["name"]: it for it in side["positionals"]} for side in (old, new))
    if list(after)[: len(before)] != list(before):
        yield f"{where}: the positionals changed from {list(before)} to {list(after)}"
    before, after = before | old["flags"], after | new["flags"]
    yield from compare_each(compare_argument, before, after, f"{where} ")
    for name, argument in after.items():
        if argument["required"] and not (name in before and before[name]["required"]):
            yield f"{where} {name} is now required"


def compare_argument(old, new, where):
    if old["nargs"] != new["nargs"] and (old["nargs"], new["nargs"]) not in WIDER_NARGS:
        yield f"{where} takes another number of values"
    if not old["required"] and old["default"] != new["default"]:
        yield f"{where}: the default is no longer {old['default']}"
    if new["choices"] is not None and (
        old["choices"] is None or not set(old["choices"]) <= set(new["choices"])
    ):
        yield f"{where} has fewer choices"


@pytest.mark.parametrize("path", sorted(STORED.glob("*.api.json")), ids=lambda path: path.name)
def test_the_api_of_a_release_is_still_there(backend, path):
    old, new = json.loads(path.read_text("ascii")), in_backend(backend, describe_api)
    changes = [
        *compare_each(compare_module, old["modules"], new["modules"]),
        *compare_each(compare_command, old["commands"], new["commands"]),
    ]
    assert not changes, "\n".join(changes)


def test_the_first_release_is_stored():
    stored = json.loads((STORED / "version-1.api.json").read_text("ascii"))
    assert (len(stored["modules"]), len(stored["commands"])) == (9, 6)


def check(changes, expected):
    changes = list(changes)
    assert any(expected in line for line in changes) if expected else not changes, changes


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: 0, None),
        (lambda a=0, b=1, c=2, *more, **options: 0, None),
        (lambda a, *, c=2: 0, "b is gone"),
        (lambda x, b=1, *, c=2: 0, "a is gone"),
        (lambda a, /, b=1, *, c=2: 0, "a is gone"),
        (lambda b=1, a=0, *, c=2: 0, "a has moved"),
        (lambda a, d=3, b=1, *, c=2: 0, "b has moved"),
        (lambda a, *, b=1, c=2: 0, "b has moved"),
        (lambda a, b=True, *, c=2: 0, "the default of b"),
        (lambda a, b=1, *, c: 0, "the default of c"),
        (lambda a, b=1, *, c=2, d: 0, "d is new and required"),
    ],
)
def test_changes_to_a_function_are_judged(new, expected):
    check(compare_value(describe(lambda a, b=1, *, c=2: 0), describe(new), "f"), expected)


def make_class(*bases, **members):
    return type("C", bases, members)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (make_class(__slots__=["a"]), make_class(a=property(id), b=property(id)), None),
        (make_class(ValueError), make_class(ValueError, KeyError), None),
        (enum.Enum("E", "A"), enum.Enum("E", "A B"), None),
        (make_class(__slots__=["a"]), make_class(), "a is gone"),
        (make_class(a=property(id)), make_class(a=lambda self: 0), "kind changed"),
        (make_class(a=staticmethod(lambda: 0)), make_class(a=lambda self: 0), "kind changed"),
        (make_class(a=lambda self: 0), make_class(a=lambda self, x: 0), "x is new"),
        (make_class(), make_class(__init__=lambda self, x: None), "x is new"),
        (make_class(__len__=lambda self: 0), make_class(), "__len__ is gone"),
        (make_class(__match_args__=("a", "b")), make_class(__match_args__=("b", "a")), "matches"),
        (make_class(ValueError), make_class(Exception), "derives from ValueError"),
        (enum.Enum("E", "A B"), enum.Enum("E", "A"), "B is gone"),
        (enum.Enum("E", "A B"), enum.Enum("E", "B A"), "value changed"),
        (namedtuple("T", "a"), namedtuple("T", "a b", defaults=[0]), "fields changed"),
        (lambda *paths: 0, lambda first=None, *paths: 0, "paths has moved"),
        (65535, 255, "value changed"),
    ],
)
def test_changes_to_other_values_are_judged(old, new, expected):
    check(compare_value(describe(old), describe(new), "C"), expected)


def commands(arguments, name="order"):
    parser = argparse.ArgumentParser()
    command = parser.add_subparsers().add_parser(name)
    for argument, options in arguments.items():
        command.add_argument(argument, **options)
    return describe_commands(parser.parse_args)


FORMAT = {"choices": ["x", "y"], "default": "x"}
ARGUMENTS = {"a": {}, "b": {"nargs": "+"}, "--format": FORMAT}


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (ARGUMENTS | {"--new": {}, "b": {"nargs": "*"}}, None),
        (ARGUMENTS | {"--format": FORMAT | {"choices": ["x", "y", "z"]}}, None),
        (ARGUMENTS | {"--format": FORMAT | {"choices": ["x"]}}, "fewer choices"),
        (ARGUMENTS | {"--format": FORMAT | {"default": "y"}}, "the default"),
        (ARGUMENTS | {"--format": FORMAT | {"required": True}}, "--format is now required"),
        (ARGUMENTS | {"--new": {"required": True}}, "--new is now required"),
        (ARGUMENTS | {"c": {}}, "c is now required"),
        (ARGUMENTS | {"b": {}}, "number of values"),
        ({"b": {}} | ARGUMENTS, "the positionals changed"),
        ({"a": {}, "b": {"nargs": "+"}, "--kind": FORMAT}, "--format is gone"),
    ],
)
def test_changes_to_a_command_are_judged(new, expected):
    check(compare_each(compare_command, commands(ARGUMENTS), commands(new)), expected)


def test_a_renamed_command_is_found():
    changes = compare_each(compare_command, commands({}), commands({}, name="sort"))
    check(changes, "lamport order is gone")
