/** An open request that ties sandboxes to this process, without keeping the process alive. */
import { setTimeout as sleep } from "node:timers/promises";

import { HutchError } from "./errors.js";
import { type Transport, eventsOf } from "./transport.js";
import type { Schemas } from "./types.js";

const RETRY_MS = 200;

export class Lease {
  id: string | undefined;
  readonly #holders = new Set<string>();
  readonly #released = new AbortController();

  private constructor(private readonly transport: Transport) {}

  static async take(transport: Transport): Promise<Lease> {
    const lease = new Lease(transport);
    void lease.#keep(await lease.#hold());
    return lease;
  }

  async #hold(): Promise<AsyncIterator<unknown>> {
    const { signal } = this.#released;
    // A daemon that was stopped on purpose stays stopped.
    const mayStart = this.id === undefined;
    const reply = await this.transport.open("POST", "/v1/leases", { json: { id: this.id }, signal }, mayStart);
    const events = eventsOf<Schemas["LeaseEvent"]>(reply, signal);
    const first = await events.next();

    if (first.done || first.value.type !== "lease")
      throw new HutchError("unavailable", "the daemon is stopping");
    this.id = first.value.id;
    reply.socket.unref();
    return events;
  }

  /** A daemon that restarts keeps the sandboxes for a client that comes back with the same id. */
  async #keep(held: AsyncIterator<unknown> | undefined): Promise<void> {
    while (!this.#released.signal.aborted) {
      try {
        held ??= await this.#hold();
        while (!(await held.next()).done);
      } catch {
        await sleep(RETRY_MS, undefined, { ref: false });
      }
      held = undefined;
    }
  }

  /** The sandboxes that are known to be under it. */
  get holders(): string[] {
    return [...this.#holders];
  }

  add(sandbox: string): void {
    this.#holders.add(sandbox);
  }

  /** The connection is closed with the last of them. */
  drop(sandbox: string): void {
    this.#holders.delete(sandbox);
    if (this.#holders.size === 0) this.release();
  }

  release(): void {
    this.#released.abort();
  }
}
