"""Checks that the `test` extra installs from wheels alone in every job of the release.

Arguments are patterns that choose some jobs, as in "cp313-*" or "*musllinux*". Needs cibuildwheel.

pip reads the markers of indirect dependencies for this machine, so one that only another
system needs, such as colorama on Windows, is not checked.
"""

import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
# The runners of release.yml.
ARCHS = {"linux": "x86_64,aarch64", "macos": "x86_64,arm64", "windows": "AMD64,ARM64"}


def jobs() -> Iterator[str]:
    for system, archs in ARCHS.items():
        options = ["--print-build-identifiers", "--platform", system, "--archs", archs]
        command = [sys.executable, "-m", "cibuildwheel", *options]
        yield from subprocess.check_output(command, cwd=ROOT, text=True).split()


def describe(platform: str) -> tuple[list[str], dict[str, str]]:
    """The wheel tags that the job's image or runner accepts, and the values of its markers."""
    kind, arch = platform.split("_", 1)
    if kind == "manylinux":
        tags = [f"manylinux_2_{minor}_{arch}" for minor in range(28, 4, -1)]
        tags.append(f"manylinux2014_{arch}")
        values = "posix", "linux", "Linux", arch
    elif kind == "musllinux":
        tags = [f"musllinux_1_2_{arch}", f"musllinux_1_1_{arch}"]
        values = "posix", "linux", "Linux", arch
    elif kind == "macosx":
        tags = [f"macosx_15_0_{arch}"]  # pip adds the older ones
        values = "posix", "darwin", "Darwin", arch
    else:
        tags = [platform]
        values = "nt", "win32", "Windows", arch.upper()
    names = "os_name", "sys_platform", "platform_system", "platform_machine"
    return tags, dict(zip(names, values, strict=True))


def requirements(extras: list[str], markers: dict[str, str]) -> Iterator[str]:
    for extra in extras:
        for item in map(Requirement, PROJECT["project"]["optional-dependencies"][extra]):
            if item.marker and not item.marker.evaluate(markers):
                continue
            if item.name == PROJECT["project"]["name"]:
                yield from requirements(sorted(item.extras), markers)
            else:
                item.marker = None
                yield str(item)


def has_wheels(job: str, folder: str) -> bool:
    abi, platform = job.split("-")
    version = "3." + abi.removeprefix("cp3").removesuffix("t")
    tags, markers = describe(platform)
    markers |= {"python_version": version, "python_full_version": f"{version}.0"}
    command = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--dest", folder]
    command += ["--python-version", version, "--abi", abi, *(f"--platform={tag}" for tag in tags)]
    command += requirements(PROJECT["tool"]["cibuildwheel"]["test-extras"], markers)
    done = subprocess.run(command, capture_output=True, text=True)
    print(job, f"FAILED\n{done.stderr}" if done.returncode else "ok", flush=True)
    return done.returncode == 0


def main() -> None:
    patterns = sys.argv[1:] or ["*"]
    chosen = [job for job in jobs() if any(fnmatch(job, pattern) for pattern in patterns)]
    if not chosen:
        sys.exit(f"no job matches {patterns}")
    with tempfile.TemporaryDirectory() as folder:
        failed = [job for job in chosen if not has_wheels(job, folder)]
    if failed:
        sys.exit(
            f"a test dependency has no wheel for {', '.join(failed)}. Move it to the "
            "`test-optional` group, and have its tests call helpers.import_or_skip."
        )


if __name__ == "__main__":
    main()
