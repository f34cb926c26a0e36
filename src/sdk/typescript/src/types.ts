/** The API's objects. The build makes schema.ts from docs/openapi.yaml. */
import type { components, operations } from "./schema.js";

export type Schemas = components["schemas"];

/** The query parameters of an operation. */
export type Query<Name extends keyof operations> = NonNullable<operations[Name]["parameters"]["query"]>;

/** A stream's events, but for `error`, which is thrown, and any that `Dropped` names. */
export type Yielded<Event, Dropped extends string = never> = Exclude<Event, { type: "error" | Dropped }>;

export interface Abortable {
  /** Aborting closes the request, which ends a command or a cell that it started. */
  signal?: AbortSignal;
}

export interface Repeatable {
  /** A repeat of the call with the same key gets the first result. */
  idempotency_key?: string;
}

/** A line for the shell, or a program and its arguments. */
export type Command = string | readonly string[];

/** Text is sent as UTF-8. A Node.js or web stream is sent as it is read. */
export type Content = string | Uint8Array | AsyncIterable<string | Uint8Array>;

export type ErrorCode = Schemas["ErrorDetail"]["code"];
export type ExecResult = Schemas["ExecResult"];
export type CodeResult = Schemas["CodeResult"];
export type SandboxInfo = Schemas["Sandbox"];
export type ProcessInfo = Schemas["Process"];
export type FileInfo = Schemas["File"];
export type Checkpoint = Schemas["Checkpoint"];
export type Image = Schemas["Image"];
export type Event = Schemas["Event"];
