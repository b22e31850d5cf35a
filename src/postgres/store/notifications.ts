// Telling other processes that there is something to look at. Nothing depends on a notification arriving: all of them poll.
//
// A notification follows its commit instead of being part of it. Transactions that notify commit one at a time across the
// whole server, each with its own wait for the disk.

import { after, type Cancel } from "../../core/async/clock.js";
import { digest } from "../../core/data/hash.js";
import type { Sql } from "../connection/connection.js";
import { succeeds } from "../connection/failure.js";
import type { Database } from "./database.js";

export type Topic = "run" | "events" | "output" | "cancel" | "queue" | "messages";

/** Without a topic, anything may have happened. */
export type Listener = (topic?: string, id?: string) => void;

/** A busy writer's notifications go out together, this far apart. */
const SPACING_MS = 20;
/** A payload takes under 8,000 bytes, and an id up to 160. More than this many go as one empty notification. */
const MAX_NOTIFICATIONS = 40;

export class Notifications {
  readonly channel: string;
  readonly listeners = new Set<Listener>();
  private readonly unsent = new Set<string>();
  private sending?: Promise<void>;
  private cancelPause?: Cancel;

  constructor(private readonly db: Database) {
    this.channel = `runstore_${digest(db.schemaName).slice(0, 32)}`;
  }

  announce(topic: Topic, id: string): void {
    for (const listener of this.listeners) listener(topic, id);
    if (this.unsent.size <= MAX_NOTIFICATIONS) this.unsent.add(`${topic}:${id}`);
    this.sendSoon();
  }

  /** Says that anything may have happened, if the transaction commits. */
  async announceAtCommit(sql: Sql): Promise<void> {
    await sql("SELECT pg_notify($1, '')", [this.channel]);
  }

  receive(payload = ""): void {
    const notices = payload === "" ? [[]] : payload.split(" ").map((notice) => notice.split(":"));
    for (const [topic, id] of notices) for (const listener of this.listeners) listener(topic, id);
  }

  async close(): Promise<void> {
    await this.sending;
    this.cancelPause?.();
    if (this.unsent.size > 0) await this.send();
  }

  private sendSoon(): void {
    if (this.unsent.size === 0) return;
    this.sending ??= this.send().then(() => {
      const resume = (): void => {
        this.sending = undefined;
        this.sendSoon();
      };
      this.cancelPause = after(SPACING_MS, resume, { keepsAlive: false });
    });
  }

  private async send(): Promise<void> {
    const payload = this.unsent.size > MAX_NOTIFICATIONS ? "" : [...this.unsent].join(" ");
    this.unsent.clear();
    await succeeds(this.db.read({ timeoutMs: 0 }, (sql) => sql("SELECT pg_notify($1, $2)", [this.channel, payload])));
  }
}
