"""The image of the `static` row: BusyBox alone, for Hutch and for crun alike."""

import json

import peers
from support import oci

from host import sh

NAME = "busybox"


def add_crun(stage, root):
    folder = stage.folder / "static"
    config = peers.bundle(peers.RUNTIMES["crun"], None, str(stage.ram / NAME))
    stage.host.run(sh("mkdir", "-p", folder))
    stage.host.write(str(folder / "config.json"), json.dumps(config).encode())
    stage.host.write(str(folder / "root.tar"), root)
    stage.steps.append(sh("mkdir", stage.ram / NAME))
    stage.steps.append(sh("tar", "-xf", folder / "root.tar", "-C", stage.ram / NAME))
    return stage.crun_with(folder)


def add_to(stage, has_crun):
    root = oci.tar(*oci.busybox("echo", "uname"), oci.folder("dev"), oci.folder("proc"))
    stage.daemon.api.post("/v1/images/import", root, name=NAME)
    stage.fields["static"] = {"image": NAME, "crun": add_crun(stage, root) if has_crun else None}
