import { basename, dirname, resolve } from "node:path";

import type { operations } from "./schema.js";
import { type Call, type Transport, withoutEnd } from "./transport.js";
import { packFolder, unpackHostile } from "./trees.js";
import type { Abortable, Content, FileInfo, Query, Schemas } from "./types.js";

/** Bytes name a file whose name is not UTF-8. A relative path starts where commands run. */
export type Path = string | Uint8Array;

type Options<Name extends keyof operations> = Omit<Query<Name>, "path" | "destination"> & Abortable;

function at(path: Path, { signal, ...query }: Abortable): Call {
  return { signal, query: { path, ...query } };
}

/** The files of one sandbox. */
export class Files {
  readonly #files: string;
  readonly #archive: string;

  constructor(
    private readonly transport: Transport,
    sandboxPath: string,
  ) {
    this.#files = `${sandboxPath}/files`;
    this.#archive = `${sandboxPath}/archive`;
  }

  read(path: Path, options: Options<"readFile"> = {}): Promise<Buffer> {
    return this.transport.bytes("GET", this.#files, at(path, options));
  }

  async readText(path: Path, options: Options<"readFile"> = {}): Promise<string> {
    return (await this.read(path, options)).toString();
  }

  readStream(path: Path, options: Options<"readFile"> = {}): AsyncGenerator<Buffer> {
    return this.transport.stream("GET", this.#files, at(path, options));
  }

  /** Makes its parents, and replaces it atomically unless there is an `offset` or `append`. */
  write(path: Path, body: Content, options: Options<"writeFile"> = {}): Promise<FileInfo> {
    return this.transport.json("PUT", this.#files, { ...at(path, options), body });
  }

  stat(path: Path, options: Options<"statFile"> = {}): Promise<FileInfo> {
    return this.transport.json("GET", `${this.#files}/stat`, at(path, options));
  }

  list(path: Path = ".", options: Options<"listFiles"> = {}): Promise<Schemas["Files"]> {
    return this.transport.json("GET", `${this.#files}/list`, at(path, options));
  }

  mkdir(path: Path, options: Options<"makeFolder"> = {}): Promise<FileInfo> {
    return this.transport.json("POST", `${this.#files}/mkdir`, at(path, options));
  }

  move(path: Path, destination: Path, options: Options<"moveFile"> = {}): Promise<FileInfo> {
    const moving = { ...options, destination };
    return this.transport.json("POST", `${this.#files}/move`, at(path, moving));
  }

  /** Sets the mode or the owner. */
  change(path: Path, options: Options<"changeFile">): Promise<FileInfo> {
    return this.transport.json("PATCH", this.#files, at(path, options));
  }

  remove(path: Path, options: Options<"removeFile"> = {}): Promise<void> {
    return this.transport.send("DELETE", this.#files, at(path, options));
  }

  /** Resolves once the watch is in place. Leaving the loop, or aborting, ends it. */
  async watch(
    path: Path,
    options: Options<"watchFiles"> = {},
  ): Promise<AsyncGenerator<Schemas["FileChangeEvent"]>> {
    const events = withoutEnd(
      this.transport.events<Schemas["WatchEvent"]>("GET", `${this.#files}/watch`, at(path, options)),
    );
    await events.next();
    return events as AsyncGenerator<Schemas["FileChangeEvent"]>;
  }

  /** A tar that the guest wrote, so it may hold any names and links. `download` is safe. */
  readArchive(path: Path, options: Options<"readArchive"> = {}): AsyncGenerator<Buffer> {
    return this.transport.stream("GET", this.#archive, at(path, options));
  }

  writeArchive(folder: Path, body: Content, options: Options<"writeArchive"> = {}): Promise<void> {
    return this.transport.send("PUT", this.#archive, { ...at(folder, options), body });
  }

  /** Copies a local file or tree into `folder`, under its own name. */
  async upload(local: string, folder: Path = ".", options: Options<"writeArchive"> = {}): Promise<void> {
    const source = resolve(local);
    await this.writeArchive(folder, await packFolder(dirname(source), basename(source)), options);
  }

  /**
   * Copies a file or a tree into the local `folder`, under its own name; for `tree/.`, its content.
   * Links and devices could lead out of it, so they are not made, and their names are returned.
   */
  async download(
    path: Path,
    folder: string,
    options: Options<"readArchive"> = {},
  ): Promise<{ skipped: string[] }> {
    const top = basename(Buffer.from(path).toString()) || ".";
    return { skipped: await unpackHostile(this.readArchive(path, options), folder, top) };
  }
}
