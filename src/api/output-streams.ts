// Outputs that arrive or leave as streams, for any asynchronous store.

import type { Readable } from "node:stream";
import { whenAborted } from "../core/async/abort.js";
import { sleep } from "../core/async/sleep.js";
import { isHighSurrogate } from "../core/data/json-size.js";
import { aborted, checkNotAborted, MIB, publicError, type RunId, type WaitOptions, waitOf } from "../core/index.js";
import { type AppendPart, bytesOf, type OutputName, type OutputResult } from "../core/outputs/rules.js";
import { addition } from "../core/outputs/truncate.js";
import type { AsyncBackend, Upload } from "./backend.js";

const PIECE_BYTES = MIB;
/** A source that never waits would otherwise keep the event loop, and so the storing of its pieces, from going on. */
const MAX_BATCH_PIECES = 4096;
/** A pipe gives one piece at each turn of the event loop. Without a rest, every few would cost a whole append. */
const REST_MS = 10;
const ignore = (): void => undefined;

/** A caller's stream. It is started at once: a Node stream that fails with nobody listening ends the process. */
class Source {
  private readonly iterator: AsyncIterator<unknown>;
  private first?: Promise<IteratorResult<unknown>>;
  private done = false;
  private halfCharacter = "";
  private failure?: { readonly error: unknown };
  private interrupt?: (error: unknown) => void;
  private readonly stopListening: () => void;

  constructor(
    private readonly data: AsyncIterable<unknown>,
    private readonly signal: AbortSignal | undefined,
  ) {
    this.iterator = data[Symbol.asyncIterator]();
    this.first = Promise.resolve(this.iterator.next());
    this.first.catch(ignore);
    this.stopListening = whenAborted(signal, () => this.fail(aborted(signal as AbortSignal)));
  }

  /** Undefined at the end. */
  async next(): Promise<Buffer | undefined> {
    checkNotAborted(this.signal);
    if (this.failure) throw this.failure.error;
    if (this.done) return undefined;
    const coming = this.first ?? Promise.resolve(this.iterator.next());
    this.first = undefined;
    const step = await new Promise<IteratorResult<unknown>>((resolve, reject) => {
      this.interrupt = reject;
      coming.then(resolve, reject);
    });
    this.done = step.done === true;
    const held = this.halfCharacter;
    this.halfCharacter = "";
    if (this.done) return held ? Buffer.from(held) : undefined;
    if (typeof step.value === "string") return this.wholeCharacters(held + step.value);
    const bytes = bytesOf("each piece of data", step.value);
    return held ? Buffer.concat([Buffer.from(held), bytes]) : bytes;
  }

  /** Each half of a surrogate pair would become U+FFFD if it were encoded by itself. */
  private wholeCharacters(text: string): Buffer {
    if (isHighSurrogate(text.charCodeAt(text.length - 1))) this.halfCharacter = text.slice(-1);
    return Buffer.from(this.halfCharacter ? text.slice(0, -1) : text);
  }

  /** Makes `next` throw, even if the stream has stalled. */
  fail(error: unknown): void {
    this.failure ??= { error };
    this.interrupt?.(error);
  }

  /** Not awaited, and a Node stream is destroyed as well: a stalled iterator would never get to its `return`. */
  close(): void {
    this.stopListening();
    if (this.done) return;
    Promise.resolve(this.iterator.return?.()).catch(ignore);
    (this.data as Partial<Readable>).destroy?.();
  }
}

export interface OutputTarget {
  readonly backend: AsyncBackend;
  readonly id: RunId;
  readonly name: OutputName;
  readonly wait: WaitOptions;
}

export async function writeStream(
  { backend, id, name, wait }: OutputTarget,
  data: AsyncIterable<unknown>,
): Promise<OutputResult> {
  const source = new Source(data, wait.signal);
  let upload: Upload | undefined;
  try {
    upload = await backend.beginUpload(id, name, wait);
    const waiting = Buffer.allocUnsafe(PIECE_BYTES);
    let stored = 0;
    let filled = 0;
    for (let piece = await source.next(); piece; piece = await source.next()) {
      for (let rest = piece; rest.length > 0; ) {
        const count = rest.copy(waiting, filled);
        rest = rest.subarray(count);
        filled += count;
        if (filled < PIECE_BYTES) continue;
        await upload.advance(addition(stored, waiting), false);
        [stored, filled] = [stored + filled, 0];
      }
    }
    return await upload.advance(addition(stored, waiting.subarray(0, filled)), true);
  } finally {
    source.close();
    await upload?.end();
  }
}

/** The output exists from the start, even if nothing comes. */
export async function appendStream(
  { backend, id, name, wait }: OutputTarget,
  data: AsyncIterable<unknown>,
): Promise<OutputResult> {
  const append = (piece: Buffer, part: AppendPart) => backend.appendOutput(id, name, piece, part, wait);
  const source = new Source(data, wait.signal);
  try {
    await append(Buffer.alloc(0), "whole");
    await storeInBatches(source, (batch) => append(batch, "middle"));
    return await append(Buffer.alloc(0), "end");
  } finally {
    source.close();
  }
}

/** What arrives while one batch is being stored, and in the rest after it, makes up the next. */
async function storeInBatches(source: Source, store: (batch: Buffer) => Promise<unknown>): Promise<void> {
  let pieces: Buffer[] = [];
  let bytes = 0;
  let storing: Promise<void> | undefined;
  let hurry = new AbortController();
  async function drain(): Promise<void> {
    while (pieces.length > 0) {
      const batch = Buffer.concat(pieces);
      [pieces, bytes] = [[], 0];
      await store(batch);
      await sleep(REST_MS, hurry.signal);
    }
    storing = undefined;
  }
  try {
    for (let piece = await source.next(); piece; piece = await source.next()) {
      // A generator may reuse its buffer once it is resumed.
      pieces.push(Buffer.from(piece));
      bytes += piece.length;
      if (!storing) {
        storing = drain();
        storing.catch((error) => source.fail(error));
      }
      if (bytes < PIECE_BYTES && pieces.length < MAX_BATCH_PIECES) continue;
      hurry.abort();
      await storing;
      hurry = new AbortController();
    }
  } finally {
    hurry.abort();
    await storing;
  }
}

export async function readStream({ backend, id, name, wait }: OutputTarget): Promise<Readable> {
  const { signal } = wait;
  const bytes = await backend.openOutput(id, name, waitOf(wait));
  const { Readable } = process.getBuiltinModule("node:stream");
  let position = 0;
  let reading: Promise<unknown> = Promise.resolve();
  const fail = (error: unknown): unknown => stream.destroy(publicError(error, "openOutput", id) as Error);
  const onAbort = (): unknown => fail(aborted(signal as AbortSignal));
  const stream = new Readable({
    read() {
      if (position >= bytes.size) return void this.push(null);
      reading = bytes.read(position, Math.min(PIECE_BYTES, bytes.size - position)).then((piece) => {
        position += piece.length;
        this.push(piece.length > 0 ? piece : null);
      }, fail);
    },
    destroy(error, done) {
      stopListening();
      // A descriptor that is closed under a read could by then be another file's.
      reading.then(() => bytes.close?.()).then(() => done(error), done);
    },
  });
  const stopListening = whenAborted(signal, onAbort);
  return stream;
}
