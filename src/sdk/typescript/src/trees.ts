/** Local trees to and from tars. `tar` is loaded on first use, since most programs never need it. */
import { once } from "node:events";
import { mkdir, stat } from "node:fs/promises";
import { join, resolve } from "node:path";

import { HutchError } from "./errors.js";

const PLAIN_ENTRIES = new Set(["File", "OldFile", "ContiguousFile", "Directory"]);

/** A tar of `name`, which is in `folder`. */
export async function packFolder(folder: string, name: string): Promise<AsyncIterable<Buffer>> {
  const { create } = await import("tar");

  await stat(join(folder, name));
  // Without the dot, a name that begins with @ would be read as an archive to include.
  return create({ cwd: folder, strict: true }, [`./${name}`]);
}

/**
 * Unpacks a guest's tar of `top` into `folder`, and nothing beside it; a `top` of "." is the folder's
 * whole content. Links and devices could lead out of it, so they are only named.
 */
export async function unpackHostile(archive: AsyncIterable<Buffer>, folder: string, top: string): Promise<string[]> {
  const { Unpack } = await import("tar");
  const skipped: string[] = [];
  const failures: string[] = [];
  const unpack = new Unpack({
    cwd: resolve(folder),
    preserveOwner: false,
    filter(name, entry) {
      if (top !== "." && name.split("/")[0] !== top) {
        failures.push(`the sandbox sent ${JSON.stringify(name)}, which was not asked for`);
        return false;
      }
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

  // With nothing to write it finishes within end(), which pipeline() would miss.
  const finished = once(unpack, "finish").catch((error: Error) => failures.push(error.message));
  let resume = (): void => {};
  void finished.then(() => resume());
  unpack.on("drain", () => resume());
  for await (const chunk of archive) {
    if (failures.length) break;
    const drained = new Promise<void>((resolve) => (resume = resolve));
    if (!unpack.write(chunk)) await drained;
  }
  unpack.end();
  await finished;
  if (failures.length) throw new HutchError("conflict", `copying into ${folder}: ${failures[0]}`);
  return skipped;
}
