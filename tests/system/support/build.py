"""Where the programs under test are."""

import os
import shutil
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("HUTCH_BUILD", REPOSITORY / "build")).resolve()


def install_copy(prefix):
    """Lays the build out under `prefix`, with programs that a test may change."""

    def link_or_copy(source, destination):
        try:
            os.link(source, destination)
        except OSError:
            shutil.copy2(source, destination)

    shutil.copytree(BUILD / "bin", prefix / "bin")
    shutil.copytree(BUILD / "libexec", prefix / "libexec")
    shutil.copytree(BUILD / "share", prefix / "share", copy_function=link_or_copy)
    return prefix
