/** Where the daemon is, by the command line's rules, and how a user's own is started. */
import { execFile } from "node:child_process";
import { lstatSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";
import { promisify } from "node:util";

import { HutchError, hasCode } from "./errors.js";

const OPERATOR_SOCKET = "/run/hutch/hutch.sock";

export interface Location {
  socket: string;
  /** The state folder, if this is the user's own daemon, which alone may be started. */
  home?: string;
}

/** A folder that may not be entered counts: being refused is no reason to go elsewhere. */
function isPresent(path: string): boolean {
  try {
    lstatSync(path);
    return true;
  } catch (error) {
    return hasCode(error, "EACCES");
  }
}

function defaultHome(): string {
  const state = process.env.XDG_STATE_HOME;
  return join(state && isAbsolute(state) ? state : join(homedir(), ".local/state"), "hutch");
}

export function findDaemon(socket = process.env.HUTCH_SOCKET): Location {
  if (socket) return { socket: resolve(socket) };
  if (!process.env.HUTCH_HOME && isPresent(OPERATOR_SOCKET)) return { socket: OPERATOR_SOCKET };

  const home = resolve(process.env.HUTCH_HOME || defaultHome());
  return { socket: join(home, "hutch.sock"), home };
}

/** Never an emulated daemon: weaker isolation is the user's choice to make. */
export async function startDaemon(home: string): Promise<void> {
  const env = { ...process.env, HUTCH_HOME: home, HUTCH_SOCKET: "" };
  try {
    await promisify(execFile)("hutch", ["up", "--accel", "kvm"], { env });
  } catch (cause) {
    const reason = hasCode(cause, "ENOENT")
      ? '"hutch" is not on the PATH'
      : String((cause as { stderr?: string }).stderr ?? cause).trim();
    throw new HutchError(
      "unavailable",
      `no daemon is running in ${home}; start one with "hutch up", which can also emulate KVM. ` +
        `Starting one on hardware failed: ${reason}`,
      { cause },
    );
  }
}
