import { findDaemon } from "./location.js";
import { Transport } from "./transport.js";
import type { Schemas } from "./types.js";

export interface Connection {
  /** The daemon's socket. By default it is found as the command line finds it. */
  socket?: string;
  /** Act for this `group:NAME` or `user:NAME`. By default, `HUTCH_OWNER`. */
  owner?: string;
}

let warned = false;

export function connectTo({ socket, owner }: Connection): Transport {
  return new Transport(findDaemon(socket), owner ?? process.env.HUTCH_OWNER);
}

export function warnOfEmulation({ isolation }: { isolation: Schemas["Isolation"] }): void {
  if (isolation !== "emulated" || warned) return;
  warned = true;
  process.emitWarning(
    "this daemon emulates KVM, which is slow and does not promise to contain a hostile guest",
    "HutchEmulationWarning",
  );
}
