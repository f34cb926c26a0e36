import { type Transport, queryCall, route } from "./transport.js";
import type { Abortable, Checkpoint, Content, Query } from "./types.js";

/** A checkpoint is named by its id, a unique prefix of that, or its name. */
export class Checkpoints {
  constructor(private readonly transport: Transport) {}

  list(filter: Omit<Query<"listCheckpoints">, "after"> = {}): AsyncGenerator<Checkpoint> {
    return this.transport.pages("/v1/checkpoints", "checkpoints", filter);
  }

  get(name: string): Promise<Checkpoint> {
    return this.transport.json("GET", route`/v1/checkpoints/${name}`);
  }

  remove(name: string): Promise<void> {
    return this.transport.send("DELETE", route`/v1/checkpoints/${name}`);
  }

  export(name: string, options: Query<"exportCheckpoint"> & Abortable = {}): AsyncGenerator<Buffer> {
    return this.transport.stream("GET", route`/v1/checkpoints/${name}/export`, queryCall(options));
  }

  import(body: Content, options: Query<"importCheckpoint"> & Abortable = {}): Promise<Checkpoint> {
    return this.transport.json("POST", "/v1/checkpoints/import", { ...queryCall(options), body });
  }
}
