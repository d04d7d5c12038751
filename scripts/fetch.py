#!/usr/bin/env python3
"""Fetches what the build or the tests need and this machine lacks into target/, without root.

Prints the shell commands that put it to use, as in: eval "$(scripts/fetch.py build)"
"""

from __future__ import annotations

import argparse
import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from shlex import quote

ROOT = Path(__file__).resolve().parent.parent
TARGET = (ROOT / (os.environ.get("CARGO_TARGET_DIR") or "target")).resolve()
TOOLS = TARGET / "tools"
CC = os.environ.get("CC") or "cc"

JAVA = "openjdk=21"
# Each program that the tests run, and its packages in conda-forge.
TEST_PROGRAMS = {
    "openssl": ["openssl=3"],
    "curl": ["curl"],
    "mvn": ["maven", JAVA],
    "ps": ["procps-ng"],
    "weed": ["seaweedfs=4.18"],
}
BROWSERS = ["chromium", "chromium-browser", "google-chrome"]


class NotOffered(Exception):
    """apt has no such package, or there is no apt."""


def say(message: str) -> None:
    print(f"scripts/fetch.py: {message}", file=sys.stderr)


def run(*command: str | Path) -> None:
    subprocess.run(command, stdout=sys.stderr, check=True)


def output(*command: str | Path) -> str | None:
    """What the command prints, or None if it is missing or fails."""
    try:
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return None


def export(name: str, value: str | Path) -> str:
    return f"export {name}={quote(str(value))}"


def add_to_path(folder: Path) -> str:
    # Last, so that what a package brings along hides nothing of the machine's.
    return f"export PATH=$PATH:{quote(str(folder))}"


def fetch_once(folder: Path, what: str, fill: Callable[[], None]) -> Path:
    """Fills the folder afresh, unless it holds `what`. Installed files name their own path, so a move counts too."""
    stamp, wanted = folder / "fetched", f"{folder}\n{what}"
    if not stamp.exists() or stamp.read_text() != wanted:
        say(f"fetching into {folder}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        fill()
        stamp.write_text(wanted)
    return folder


def from_pypi(venv: Path, requirements: list[str]) -> Path:
    """The Python of a virtual environment that has them."""
    python = venv / "bin/python"

    def fill() -> None:
        run(sys.executable, "-m", "venv", venv)
        run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements)

    if output(python, "-c", "") is None:
        (venv / "fetched").unlink(missing_ok=True)
    fetch_once(venv, " ".join(requirements), fill)
    return python


def from_conda_forge(name: str, packages: list[str]) -> Path:
    def fill() -> None:
        python = from_pypi(TOOLS / "rattler", ["py-rattler==0.28.0"])
        run(python, ROOT / "scripts/conda_forge.py", TOOLS / "conda-cache", TOOLS / name, *packages)

    return fetch_once(TOOLS / name, " ".join(packages), fill)


@functools.cache
def apt_options() -> list[str]:
    """Options that keep apt's state in a folder of ours, whose package lists this brings up to date."""
    state = TOOLS / "apt"
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    options = ["-qq", f"-oDir::State::Lists={state}/lists", f"-oDir::Cache={state}", "-oDebug::NoLocking=true"]
    # One broken source fails the update, though the others may have all that we need.
    subprocess.run(["apt-get", *options, "update"], stdout=sys.stderr, check=False)
    return options


def from_apt(name: str, packages: list[str]) -> Path:
    """Unpacks the first of the packages that apt offers, and those of its dependencies that are not installed."""

    def fill() -> None:
        offered = (one for one in packages if "Filename:" in (output("apt-cache", *apt_options(), "show", one) or ""))
        if not (package := next(offered, None)):
            raise NotOffered(f"apt offers no {name}")
        archives = TOOLS / name / "archives"
        (archives / "partial").mkdir(parents=True)
        only_download = ["--download-only", "--reinstall", "--no-install-recommends", "--yes"]
        run("apt-get", *apt_options(), f"-oDir::Cache::Archives={archives}", "install", *only_download, package)
        for archive in archives.glob("*.deb"):
            run("dpkg-deb", "--extract", archive, TOOLS / name)
        shutil.rmtree(archives)

    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise NotOffered("this machine has no apt")
    return fetch_once(TOOLS / name, " ".join(packages), fill)


def debians_chromium() -> Path:
    folder = from_apt("chromium", ["chromium"])
    # Debian's own launcher and font settings name absolute paths.
    fonts = f"<dir>/usr/share/fonts</dir><dir>{folder}/usr/share/fonts</dir><cachedir>{folder}/font-cache</cachedir>"
    (folder / "fonts.conf").write_text(f"<fontconfig>{fonts}</fontconfig>\n")
    return write_launcher(folder / "chromium", folder / "usr/lib/chromium/chromium")


def write_launcher(launcher: Path, browser: Path) -> Path:
    """It starts the browser with the libraries and fonts that came with Debian's Chromium, if that was fetched."""
    folder, lines = TOOLS / "chromium", ["#!/bin/sh"]
    if (folder / "fonts.conf").exists():
        libraries = [*folder.glob("lib/*-linux-*"), *folder.glob("usr/lib/*-linux-*")]
        libraries += folder.glob("usr/lib/*-linux-*/pulseaudio")
        lines.append(export("LD_LIBRARY_PATH", ":".join(map(str, libraries))))
        lines.append(export("FONTCONFIG_FILE", folder / "fonts.conf"))
    launcher.write_text("\n".join([*lines, f'exec {quote(str(browser))} "$@"\n']))
    launcher.chmod(0o755)
    return launcher


def playwrights_chromium(python: Path) -> Path:
    folder = TOOLS / "playwright"
    os.environ["PLAYWRIGHT_BROWSERS_PATH"] = str(folder)
    # Playwright itself knows whether it has the version that it wants.
    run(python, "-m", "playwright", "install", "--only-shell", "chromium")
    return max(folder.glob("chromium_headless_shell-*/*/chrome-headless-shell"))


def chromium(python: Path) -> Path:
    if chosen := os.environ.get("SPANSTREAM_TEST_CHROMIUM"):
        return Path(chosen)
    for path in map(shutil.which, BROWSERS):
        if path and output(path, "--version"):
            return Path(path)
    # Debian's first, since it comes with its libraries. Ubuntu offers only a snap.
    try:
        fetched = debians_chromium()
    except NotOffered:
        fetched = playwrights_chromium(python)
    if subprocess.run([fetched, "--version"], stdout=subprocess.DEVNULL, check=False).returncode:
        say(f"{fetched} does not start. Install Chromium or Chrome, or name one in SPANSTREAM_TEST_CHROMIUM.")
        sys.exit(1)
    return fetched


def firefox() -> Iterator[str]:
    """Debian has no geckodriver. The browser needs GTK and ALSA, as Chromium does."""
    folder = from_conda_forge("firefox", ["firefox=157", "geckodriver"])
    yield export("SPANSTREAM_TEST_FIREFOX", write_launcher(folder / "firefox", folder / "bin/FirefoxApp/firefox"))
    yield export("SPANSTREAM_TEST_GECKODRIVER", folder / "bin/geckodriver")


def openssl() -> Iterator[str]:
    if {"OPENSSL_DIR", "OPENSSL_LIB_DIR"} & set(os.environ) or output("pkg-config", "--exists", "openssl") is not None:
        return
    library = Path((output(*CC.split(), "-print-file-name=libssl.so") or "").strip())
    if library.is_absolute() and Path("/usr/include/openssl/ssl.h").exists():
        # Only pkg-config is missing, without which openssl-sys looks nowhere.
        yield export("OPENSSL_LIB_DIR", library.parent.resolve())
        yield export("OPENSSL_INCLUDE_DIR", "/usr/include")
        return
    prefix = from_conda_forge("openssl", TEST_PROGRAMS["openssl"])
    yield export("OPENSSL_DIR", prefix)
    for flags in ["RUSTFLAGS", "RUSTDOCFLAGS"]:
        yield export(flags, f"{os.environ.get(flags, '')} -Clink-arg=-Wl,-rpath,{prefix}/lib".strip())


def for_build() -> Iterator[str]:
    """Needs neither zlib, which libz-sys builds where it is missing, nor C++."""
    for program, what in [("cargo", "Rust"), (CC.split()[0], "a C compiler")]:
        if not shutil.which(program):
            say(f"the build needs {what}, and there is no {program} on PATH.")
            sys.exit(1)
    yield export("CARGO_TARGET_DIR", TARGET)
    if not shutil.which("make"):
        yield add_to_path(from_conda_forge("make", ["make"]) / "bin")
    if not (os.environ.get("CXX") or any(map(shutil.which, ["c++", "g++", "clang++"]))):
        # librdkafka's configure wants one that answers to --version, but only its C library is built.
        yield export("CXX", CC)
    yield from openssl()


def for_tests() -> Iterator[str]:
    if sys.version_info < (3, 11):  # noqa: UP036
        say(f"the tests need Python 3.11 or later, and python3 is {sys.version.split()[0]}.")
        sys.exit(1)
    python = from_pypi(TARGET / "venv", (ROOT / "tests/requirements.txt").read_text().split())

    java = re.search(r'version "(\d+)', output("java", "-version") or "")
    if not java or int(java[1]) < 17:
        home = from_conda_forge("java", [JAVA]) / "lib/jvm"
        yield export("JAVA_HOME", home)
        yield f"export PATH={quote(str(home))}/bin:$PATH"
    for program, packages in TEST_PROGRAMS.items():
        if not shutil.which(program):
            yield add_to_path(from_conda_forge(program, packages) / "bin")

    # conda-forge has neither Chromium nor promtool.
    yield export("SPANSTREAM_TEST_CHROMIUM", chromium(python))
    yield from firefox()
    if not shutil.which("promtool"):
        try:
            yield add_to_path(from_apt("promtool", ["promtool", "prometheus"]) / "usr/bin")
        except NotOffered as reason:
            say(f"promtool is missing and {reason}, so the tests of the alerts and metrics will be skipped.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("purpose", choices=["build", "tests"])
    commands = for_build if parser.parse_args().purpose == "build" else for_tests
    TOOLS.mkdir(parents=True, exist_ok=True)
    with (TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            print("\n".join(commands()))
        except subprocess.CalledProcessError as error:
            say(f"this failed: {' '.join(map(str, error.cmd))}")
            sys.exit(1)


if __name__ == "__main__":
    main()
