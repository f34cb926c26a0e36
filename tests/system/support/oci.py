"""Container images, made by hand."""

import gzip
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
MTIME = 1_600_000_000


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def entry(name, content=b"", kind=tarfile.REGTYPE, *, xattrs=None, **fields):
    """Takes the fields of a TarInfo."""
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(content), MTIME
    info.mode = {tarfile.DIRTYPE: 0o755, tarfile.SYMTYPE: 0o777}.get(kind, 0o644)
    for key, value in (xattrs or {}).items():
        info.pax_headers[f"SCHILY.xattr.{key}"] = value.decode("utf-8", "surrogateescape")
    for key, value in fields.items():
        setattr(info, key, value)
    return info, content


def folder(name, **fields):
    return entry(name, kind=tarfile.DIRTYPE, **fields)


def symlink(name, target, **fields):
    return entry(name, kind=tarfile.SYMTYPE, linkname=target, **fields)


def hard_link(name, target, **fields):
    return entry(name, kind=tarfile.LNKTYPE, linkname=target, **fields)


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def busybox(*applets):
    """The entries of a small root with a shell."""
    program = Path(shutil.which("busybox")).read_bytes()
    links = [symlink(f"bin/{name}", "busybox") for name in ("sh", *applets)]
    return [folder("bin"), entry("bin/busybox", program, mode=0o755), *links]


class Image:
    """Each layer is a list of entries. `config` has members such as Env and Cmd."""

    def __init__(self, *layers, architecture="amd64", **config):
        tars = [tar(*layer) for layer in layers]
        self.blobs = {}
        self.layers = [self._add(LAYER, gzip.compress(plain, 1, mtime=0)) for plain in tars]
        rootfs = {"type": "layers", "diff_ids": [digest_of(plain) for plain in tars]}
        settings = {"os": "linux", "architecture": architecture, "config": config, "rootfs": rootfs}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._add(CONFIG, json.dumps(settings).encode()),
            "layers": self.layers,
        }
        self.manifest = json.dumps(manifest).encode()
        self.descriptor = self._add(MANIFEST, self.manifest)
        self.descriptor["platform"] = {"os": "linux", "architecture": architecture}

    def _add(self, media_type, content):
        self.blobs[digest_of(content)] = content
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def files(self):
        """Those of an OCI layout, in which it has the tag "1"."""
        tagged = {**self.descriptor, "annotations": {"org.opencontainers.image.ref.name": "1"}}
        return {
            "oci-layout": b'{"imageLayoutVersion": "1.0.0"}',
            "index.json": json.dumps({"schemaVersion": 2, "manifests": [tagged]}).encode(),
            **{f"blobs/{name.replace(':', '/')}": blob for name, blob in self.blobs.items()},
        }

    def archive(self):
        return tar(*(entry(name, content) for name, content in self.files().items()))

    def write_layout(self, path):
        for name, content in self.files().items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
        return path

    def copy(self, scratch, destination, *options):
        """Has skopeo write it somewhere."""
        layout = self.write_layout(scratch / self.descriptor["digest"][-12:])
        command = ["skopeo", "--insecure-policy", "copy", "-q", *options]
        subprocess.run([*command, f"oci:{layout}:1", destination], check=True)
