// Changing an output. Each step is a transaction under the run's lock, and no connection is held while a stream is
// awaited. A stream for `writeOutput` fills an upload, which has a lease and becomes the output in its last step.

import type { Upload } from "../../api/backend.js";
import { after, type Cancel } from "../../core/async/clock.js";
import { quote, type RunId, RunStoreError, refreshIntervalMs, type WriteOptions } from "../../core/index.js";
import {
  type AppendPart,
  type OutputName,
  type OutputResult,
  type OutputUsage,
  outputNotFound,
} from "../../core/outputs/rules.js";
import { formatTally, grows, parseTally, type Resize, raise, recount } from "../../core/outputs/tally.js";
import { type Edit, parseLimits, planAppend, resultOf, withLimit } from "../../core/outputs/truncate.js";
import { type Blob, Blobs } from "../blobs.js";
import type { Sql } from "../connection/connection.js";
import { succeeds } from "../connection/failure.js";
import { expiryIn } from "../connection/sql-text.js";
import { type Store, withRunLocked } from "../store/store.js";
import { readNotes, writeNotes } from "./notes.js";
import { outputKey } from "./outputs.js";

interface Held {
  readonly sql: Sql;
  readonly blobs: Blobs;
  readonly output: Blob | undefined;
}

export class OutputWriter implements Upload {
  private readonly table: string;
  private upload?: string;
  private stopHeartbeat?: Cancel;

  constructor(
    private readonly store: Store,
    private readonly id: RunId,
    private readonly name: OutputName,
    private readonly options: WriteOptions,
  ) {
    this.table = `${store.db.schema}.blobs`;
  }

  replace(edit: Edit): Promise<OutputResult> {
    return this.locked((held) => this.apply(held, edit));
  }

  append(data: Buffer, part: AppendPart): Promise<OutputResult> {
    const limit = this.store.db.settings.outputs.maxOutputBytes;
    return this.locked(async (held) => {
      const { blobs, output } = held;
      if (!output && part !== "whole") throw outputNotFound(this.id, this.name);
      return this.apply(held, await blobs.readWith(output, planAppend(output?.size ?? 0, data, limit)));
    });
  }

  async begin(): Promise<Upload> {
    const { db } = this.store;
    this.upload = await this.locked(async (held) => {
      const { sql, blobs } = held;
      await this.admit(held, { name: this.name, from: undefined, to: 0, isUpload: true }, false);
      const { blob } = await blobs.create("upload", this.name);
      await this.renew(sql, blob);
      return blob;
    });
    const schedule = (): Cancel => after(refreshIntervalMs(db.settings.leaseMs), beat, { keepsAlive: false });
    const beat = async (): Promise<void> => {
      await succeeds(db.read({ timeoutMs: 0 }, (sql) => this.renew(sql, this.upload)));
      this.stopHeartbeat &&= schedule();
    };
    this.stopHeartbeat = schedule();
    return this;
  }

  async advance(edit: Edit, last: boolean): Promise<OutputResult> {
    await this.locked(async (held) => {
      const { sql, blobs, output } = held;
      const upload = await this.renew(sql, this.upload);
      if (!upload) {
        const message = `${quote(this.name)} was not written: its run was deleted, or this writer taken for dead, in mid-stream`;
        throw new RunStoreError("LOCK_LOST", message);
      }
      const resize = { name: this.name, from: upload.size, to: resultOf(edit).bytes, isUpload: true };
      await this.admit(held, resize, false);
      await blobs.edit(upload, edit);
      if (!last) return;
      if (output) await sql(`DELETE FROM ${this.table} WHERE blob = $1`, [output.blob]);
      await sql(`UPDATE ${this.table} SET kind = 'output', expires_at = NULL WHERE blob = $1`, [upload.blob]);
    });
    if (last) this.upload = undefined;
    return resultOf(edit);
  }

  async end(): Promise<void> {
    this.stopHeartbeat?.();
    this.stopHeartbeat = undefined;
    if (this.upload === undefined) return;
    const text = `DELETE FROM ${this.table} WHERE blob = $1 AND kind = 'upload'`;
    await succeeds(this.store.db.read({ timeoutMs: 0 }, (sql) => sql(text, [this.upload])));
  }

  /** Undefined if the upload is gone. */
  private async renew(sql: Sql, blob: string | undefined): Promise<Blob | undefined> {
    const [row] = await sql<[string, string, string]>(
      `UPDATE ${this.table} SET expires_at = ${expiryIn("$2")} WHERE blob = $1 AND kind = 'upload' RETURNING blob, size, cuts`,
      [blob, this.store.db.settings.leaseMs],
    );
    return row && { blob: row[0], kind: "upload", name: this.name, size: Number(row[1]), cuts: row[2] };
  }

  private async apply(held: Held, edit: Edit): Promise<OutputResult> {
    const { blobs, output } = held;
    const result = resultOf(edit);
    await this.admit(held, { name: this.name, from: output?.size, to: result.bytes }, edit.truncated);
    await blobs.edit(output ?? (await blobs.create("output", this.name)), edit);
    return result;
  }

  /** Throws unless there is room, and brings the run's notes up to date. */
  private async admit({ sql, blobs }: Held, resize: Resize, isCut: boolean): Promise<void> {
    const { schema, settings } = this.store.db;
    let notes = await readNotes(sql, schema, this.id);
    const limits = isCut ? withLimit(parseLimits(notes.limits), settings.outputs.maxOutputBytes) : undefined;
    if (limits === undefined && !grows(resize)) return;
    if (grows(resize)) {
      const raised = raise(parseTally(notes.tally), resize, settings.outputs);
      notes = { ...notes, tally: formatTally(raised ?? recount(await this.usage(blobs), resize, settings.outputs)) };
    }
    await writeNotes(sql, schema, this.id, { ...notes, limits: limits ?? notes.limits });
  }

  private async usage(blobs: Blobs): Promise<OutputUsage> {
    const all = (await blobs.list(["output", "upload"])).map((blob) => ({ ...blob, bytes: blob.size }));
    return {
      outputs: all.filter(({ kind }) => kind === "output"),
      pending: all.filter(({ kind, blob }) => kind === "upload" && blob !== this.upload),
    };
  }

  private async locked<T>(body: (held: Held) => Promise<T>): Promise<T> {
    const { store, id, name } = this;
    const result = await withRunLocked(store, id, this.options, async (sql) => {
      const blobs = new Blobs(sql, store.db.schema, id);
      const [output] = await blobs.list(["output"], name);
      return body({ sql, blobs, output });
    });
    store.notifications.announce("output", outputKey(id, name));
    return result;
  }
}
