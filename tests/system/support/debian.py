"""Images of Debian's packages, which are installed natively, once, and cached."""

import re
import subprocess
import tarfile
from pathlib import Path

from .build import REPOSITORY
from .oci import Image

PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# What the packages' scripts needed, or nothing here runs.
UNUSED = (
    r"/(perl|poppler|ghostscript|systemd|dpkg/info|fonts/(opentype|type1|X11))/"
    r"|/(libgs|libperl|libx265|libaom|libjxl)\.so|/(dnet|ovrouter|rootlessport)$"
)


def root_entries(packages):
    recipe = Path(__file__).with_suffix(".sh")
    command = [REPOSITORY / "guest/cached.sh", "debian", " ".join(packages), recipe, *packages]
    folder = subprocess.check_output(command, text=True).strip()
    with tarfile.open(Path(folder, "root.tar")) as root:
        kept = (info for info in root if not re.search(UNUSED, info.name))
        return [(info, root.extractfile(info).read() if info.isfile() else b"") for info in kept]


def debian_image(packages, *entries, env=(), **config):
    return Image([*root_entries(packages), *entries], Env=[PATH, *env], **config)
