"""The cost of an event through the C API, beside the bare atomic, on one thread and on several."""

import argparse
import importlib
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from types import ModuleType

from Cython.Build import cythonize
from setuptools import Extension, setup

import lamport_core

HERE = Path(__file__).resolve().parent
Loop = Callable[[lamport_core.LamportClock, int], None]


def build(folder: str) -> ModuleType:
    with chdir(folder):
        shutil.copy(HERE / "c_api_calls.pyx", ".")
        include = [lamport_core.get_include(), str(HERE.parent / "src" / "core")]
        extension = Extension("c_api_calls", ["c_api_calls.pyx"], include_dirs=include)
        modules = cythonize([extension], include_path=[str(HERE.parent)], quiet=True)
        setup(ext_modules=modules, script_args=["--quiet", "build_ext", "--inplace"])
    sys.path.append(folder)
    return importlib.import_module("c_api_calls")


def nanoseconds(loop: Loop, threads: int, events: int) -> float:
    """For each event, of all threads together."""
    clock = lamport_core.LamportClock(1)
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(loop, [clock] * threads, [events // threads] * threads))
        return (time.perf_counter() - start) * 1e9 / events


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000, help="in one turn")
    parser.add_argument("--turns", type=int, default=15, help="their median counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        calls = build(folder)
        print("| Call | Threads | C API, ns | Bare atomic, ns | Ratio |\n|---|---|---|---|---|")
        for name in "tick", "recv":
            loops = getattr(calls, f"api_{name}"), getattr(calls, f"bare_{name}")
            for threads in 1, 2:
                turns = [
                    [nanoseconds(loop, threads, options.events) for loop in loops]
                    for _ in range(options.turns)
                ]
                api, bare = map(statistics.median, zip(*turns, strict=True))
                ratio = statistics.median(ours / theirs for ours, theirs in turns)
                print(f"| `lamport_{name}` | {threads} | {api:.1f} | {bare:.1f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
