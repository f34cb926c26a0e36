import { HutchError } from "./errors.js";

export interface Watched<Event> {
  /** Hears each event before the last. */
  onProgress?: (event: Exclude<Event, { type: "done" | "error" }>) => void;
}

/** Follows a long job's stream, and returns its `done` event. */
export async function outcomeOf<Event extends { type: string }>(
  events: AsyncIterable<Exclude<Event, { type: "error" }>>,
  onProgress: Watched<Event>["onProgress"],
): Promise<Extract<Event, { type: "done" }>> {
  for await (const event of events) {
    if (event.type === "done") return event as unknown as Extract<Event, { type: "done" }>;
    onProgress?.(event as Exclude<Event, { type: "done" | "error" }>);
  }
  throw new HutchError("connection_closed", "the daemon's reply ended without a result");
}
