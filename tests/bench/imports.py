"""The import row: hutch-import beside `umoci unpack`, on this machine itself."""

import gzip
import hashlib
import json
import os
import shutil
import subprocess
import tarfile
import time

from support import BUILD, oci

MIB = 1 << 20
SMALL_FILE_MIB = 1
REAL_FILES = ("/usr/lib/python3", "/usr/include", "/usr/bin", "/usr/lib/x86_64-linux-gnu")


class Noise:
    """Bytes that gzip cannot shrink, without end."""

    def read(self, size):
        return os.urandom(size)


def real_files(archive, size):
    """About that many bytes of this machine's own files, a share from each of several folders."""
    for number, folder in enumerate(REAL_FILES, 1):
        for parent, folders, names in os.walk(folder):
            folders.sort()
            for path in [parent, *(os.path.join(parent, name) for name in sorted(names))]:
                fits = archive.offset + os.lstat(path).st_size < size * number / len(REAL_FILES)
                if fits and os.access(path, os.R_OK):
                    archive.add(path, recursive=False)


def one_file(archive, size):
    info = tarfile.TarInfo("file")
    info.size = size
    archive.addfile(info, Noise())


def sha256_of(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_image(folder, fill, size):
    """Writes an image of one gzip layer as a layout and as an archive, never whole in memory."""
    blobs = folder / "layout/blobs/sha256"
    blobs.mkdir(parents=True)

    def add(media_type, path):
        size, digest = path.stat().st_size, sha256_of(path)
        path.rename(blobs / digest)
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": size}

    def add_json(media_type, value):
        (folder / "json").write_text(json.dumps(value))
        return add(media_type, folder / "json")

    with tarfile.open(folder / "tar", "w") as archive:
        fill(archive, size)
    with open(folder / "tar", "rb") as plain, gzip.open(folder / "gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256_of(folder / 'tar')}"]}
    (folder / "tar").unlink()
    config = add_json(oci.CONFIG, {"os": "linux", "architecture": "amd64", "rootfs": rootfs})
    layers = [add(oci.LAYER, folder / "gz")]
    manifest = add_json(oci.MANIFEST, {"schemaVersion": 2, "config": config, "layers": layers})
    manifest["annotations"] = {"org.opencontainers.image.ref.name": "1"}
    index = {"schemaVersion": 2, "manifests": [manifest]}
    (folder / "layout/index.json").write_text(json.dumps(index))
    (folder / "layout/oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    subprocess.run(["tar", "-C", folder / "layout", "-cf", folder / "archive", "."], check=True)
    return folder


def measure(folder, script):
    """Returns its milliseconds and peak MiB. A child of Python would inherit Python's peak."""
    command = ["time", "--format=%M", "--output=peak", "sh", "-c", f"exec {script}"]
    environment = {**os.environ, "IMPORTER": BUILD / "libexec/hutch/hutch-import"}
    os.sync()
    began = time.monotonic()
    subprocess.run(command, cwd=folder, env=environment, check=True)
    elapsed_ms = (time.monotonic() - began) * 1000
    subprocess.run(["rm", "-rf", folder / "out"], check=True)
    return elapsed_ms, int((folder / "peak").read_text()) / 1024


def with_hutch(folder):
    return measure(folder, '"$IMPORTER" 3<archive 4<>out 5>result')


def with_umoci(folder):
    rootless = "--rootless" * (os.geteuid() != 0)
    return measure(folder, f"umoci unpack {rootless} --image layout:1 out")


def samples(row, folder):
    tree = make_image(folder / "tree", real_files, row.size * MIB)
    small = make_image(folder / "small", one_file, SMALL_FILE_MIB * MIB)
    large = make_image(folder / "large", one_file, row.size * MIB)
    for _ in range(row.samples):
        yield "hutch", with_hutch(tree)[0]
        yield "umoci", with_umoci(tree)[0]
        yield "small peak", with_hutch(small)[1]
        yield from zip(("hutch large", "large peak"), with_hutch(large))
        yield "umoci large", with_umoci(large)[0]


def run(row, folder):
    """Yields lines like the driver's."""
    try:
        for series, value in samples(row, folder / row.name):
            yield json.dumps({"row": row.name, "series": series, "value": value}).encode()
    except (OSError, subprocess.CalledProcessError) as error:
        yield json.dumps({"row": row.name, "error": str(error)}).encode()
    finally:
        shutil.rmtree(folder / row.name, ignore_errors=True)
    yield json.dumps({"row": row.name}).encode()
