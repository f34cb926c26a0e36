/** Local trees to and from tars. `tar` is loaded on first use, since most programs never need it. */
import { mkdir, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";

import { HutchError } from "./errors.js";

const PLAIN_ENTRIES = new Set(["File", "OldFile", "ContiguousFile", "Directory"]);

/** A tar of `name`, which is in `folder`. */
export async function packFolder(folder: string, name: string): Promise<AsyncIterable<Buffer>> {
  const { create } = await import("tar");

  await stat(join(folder, name));
  // Without the dot, a name that begins with @ would be read as an archive to include.
  return create({ cwd: folder, strict: true }, [`./${name}`]);
}

/** Unpacks a guest's tar. Links and devices could lead out of `folder`, so they are only named. */
export async function unpackHostile(archive: AsyncIterable<Buffer>, folder: string): Promise<string[]> {
  const { Unpack } = await import("tar");
  const skipped: string[] = [];
  const failures: string[] = [];
  const unpack = new Unpack({
    cwd: resolve(folder),
    preserveOwner: false,
    filter(name, entry) {
      if (!("type" in entry && PLAIN_ENTRIES.has(entry.type))) {
        skipped.push(name);
        return false;
      }
      entry.mode &&= entry.mode & 0o777;
      return true;
    },
  });

  unpack.on("warn", (_code: string, message: string) => failures.push(message));
  await mkdir(folder, { recursive: true });
  await pipeline(archive, unpack);
  if (failures.length) throw new HutchError("conflict", `copying into ${folder}: ${failures[0]}`);
  return skipped;
}
