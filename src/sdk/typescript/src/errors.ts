import type { ErrorCode, ExecResult } from "./types.js";

const QUOTED_OUTPUT = 2000;

/** The daemon refused a request or could not be reached. `code` is one of the API's. */
export class HutchError extends Error {
  override name = "HutchError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

function ending(result: ExecResult): string {
  if (result.timed_out) return "timed out";
  if (result.oom_killed) return "ran out of memory";
  return `exited with ${result.exit_code}`;
}

/** A command that was run with `check` failed. */
export class CommandError extends Error {
  override name = "CommandError";

  constructor(readonly result: ExecResult) {
    const denied = result.denied.length ? `, and was denied ${result.denied.join(", ")}` : "";
    const output = (result.stderr || result.stdout).trimEnd().slice(-QUOTED_OUTPUT);
    super(`the command ${ending(result)}${denied}${output && `:\n${output}`}`);
  }
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(String(error.code));
}
