"""Installs from conda-forge: conda_forge.py CACHE PREFIX PACKAGE... Run by fetch.py, which provides py-rattler."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(cache: Path, prefix: Path, packages: list[str]) -> None:
    gateway = rattler.Gateway(cache_dir=cache / "index")
    records = await rattler.solve(["conda-forge"], packages, gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache / "packages", execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    os._exit(0)  # py-rattler's threads can crash an interpreter that is shutting down.
