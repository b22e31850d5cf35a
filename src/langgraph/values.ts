// Storing a value whole, as the same as an earlier one, or as a delta against it, and getting it back.

import { applyChain, diff, isNew, type Piece } from "./delta.js";
import { damaged } from "./errors.js";
import type { Addition, Guard, Log } from "./log.js";
import type { Head, Label, Ref, Stored, Value } from "./records.js";

/** A smaller value is always stored whole. */
export const SMALL_BYTES = 256;
/** About what it takes to describe a record, a value and a piece of a delta. */
const RECORD_BYTES = 200;
const VALUE_BYTES = 64;
const PIECE_BYTES = 8;
/** A reducer's small update has little in common with the channel's large value, and is not worth comparing with it. */
const MAX_BASE_TO_VALUE = 4;
/**
 * A checkpoint's value is stored whole again once its chain reaches back over this many times the checkpoint's size. So
 * a read costs a few times the state, and the repeats add a quarter to the changes.
 */
const REACH = 4;
const MIN_REACH_BYTES = 8 * 1024;

export interface Serialized {
  readonly type: string;
  readonly bytes: Buffer;
}

/** A value to store. Without `serialized` it is the same as `base`. */
export interface Input {
  readonly label: Label;
  readonly serialized?: Serialized;
  /** By default, the channel's newest value. */
  readonly base?: Ref;
}

/** A record whose values are still to be encoded. */
export interface Draft {
  readonly head: Head;
  readonly inputs: readonly Input[];
}

interface Located {
  readonly ref: Ref;
  readonly record: Stored;
  readonly value: Value;
}

interface Encoded {
  readonly value: Value;
  /** For the record's payload. */
  readonly added: readonly Buffer[];
  /** It is stored whole only because its base lies too far back. */
  readonly isRepeat?: boolean;
}

const isSame = ({ base, pieces }: Value): boolean => base !== undefined && pieces === undefined;

export class Values {
  /** The last large value of each channel, which is the likely base of the next. */
  private readonly recent = new Map<
    string,
    { readonly record: Stored; readonly slot: number; readonly bytes: Buffer }
  >();

  constructor(private readonly log: Log) {}

  get memoryBytes(): number {
    let total = 0;
    for (const { bytes } of this.recent.values()) total += bytes.length;
    return total;
  }

  async locate(ref: Ref): Promise<Located> {
    const record = (await this.log.entry(ref[0])).record as Stored;
    const value = record.values?.[ref[1]];
    if (!value) throw damaged(`record ${ref[0]} of its log lacks a value that another names`);
    return { ref, record, value };
  }

  /** The bytes must not be changed. */
  async load(ref: Ref): Promise<Serialized> {
    const named = await this.locate(ref);
    const wanted = isSame(named.value) ? await this.locate(named.value.base as Ref) : named;
    const { name, type, size } = named.value;
    const known = this.recent.get(name);
    const chain: Piece[][] = [];
    for (let at: Located | undefined = wanted; at; at = at.value.base && (await this.locate(at.value.base))) {
      const isKnown = known?.record === at.record && known.slot === at.ref[1];
      chain.push(isKnown ? [known.bytes] : await this.piecesOf(at));
      if (isKnown) break;
    }
    const bytes = applyChain(chain.reverse());
    if (bytes.length !== size) throw damaged(`a value in record ${ref[0]} of its log has the wrong size`);
    this.remember(wanted.record, wanted.ref[1], bytes);
    return { type, bytes };
  }

  private remember(record: Stored, slot: number, bytes: Buffer): void {
    if (record.kind !== "checkpoint" || bytes.length < SMALL_BYTES) return;
    this.recent.set((record.values[slot] as Value).name, { record, slot, bytes });
  }

  private async piecesOf({ record, value }: Located): Promise<Piece[]> {
    const pieces: Piece[] = [];
    let from = value.from ?? 0;
    for (const piece of value.pieces ?? [value.size]) {
      if (typeof piece === "number") {
        pieces.push(await this.log.read(record, from, piece));
        from += piece;
      } else pieces.push({ offset: piece[0], length: piece[1] });
    }
    return pieces;
  }

  /** None of the records can have a base in another. */
  async append(drafts: readonly Draft[], guard?: Guard): Promise<void> {
    const additions: Addition[] = [];
    for (const draft of drafts) additions.push(await this.encodeRecord(draft));
    for (const [at, record] of ((await this.log.appendAll(additions, guard)) as Stored[]).entries()) {
      for (const [slot, { serialized }] of (drafts[at] as Draft).inputs.entries()) {
        if (serialized && !isSame(record.values[slot] as Value)) this.remember(record, slot, serialized.bytes);
      }
    }
  }

  private async encodeRecord({ head, inputs }: Draft): Promise<Addition> {
    const { log } = this;
    let total = 0;
    for (const { serialized, base } of inputs)
      total += serialized?.bytes.length ?? (await this.locate(base as Ref)).value.size;
    const reach = head.kind === "checkpoint" ? Math.max(MIN_REACH_BYTES, REACH * total) : Infinity;

    const [values, payload]: [Value[], Buffer[]] = [[], []];
    let from = 0;
    let changedBytes = RECORD_BYTES;
    let isJson = true;
    for (const input of inputs) {
      const { value, added, isRepeat } = await this.encode(input, (log.window.newest?.at ?? 0) - reach);
      values.push(added.length > 0 ? { ...value, from } : value);
      for (const piece of added) payload.push(piece);
      from += lengthOf(added);
      changedBytes += VALUE_BYTES + (isRepeat ? 0 : lengthOf(added));
      isJson &&= added.length === 0 || value.type === "json";
    }
    return { body: { ...head, values }, payload: Buffer.concat(payload), isJson, changedBytes };
  }

  private async encode({ label, serialized, base }: Input, oldestAt: number): Promise<Encoded> {
    const { window } = this.log;
    const isSmall = serialized && serialized.bytes.length < SMALL_BYTES;
    const ref = isSmall ? undefined : (base ?? window.newestValues.get(label.name));
    const found = ref && (await this.locate(ref));
    const link = found && linkTo(found);
    const isNear = link && link.root[0] >= window.cut && link.root[1] >= oldestAt;
    if (found && isNear && !serialized) {
      return { value: { ...label, type: found.value.type, size: found.value.size, ...link }, added: [] };
    }
    const { type, bytes } = serialized ?? (await this.load(ref as Ref));
    const whole = { ...label, type, size: bytes.length };
    if (!found || !isNear) return { value: whole, added: [bytes], isRepeat: found !== undefined };
    if (found.value.size > MAX_BASE_TO_VALUE * bytes.length) return { value: whole, added: [bytes] };

    const old = (await this.load(found.ref)).bytes;
    if (old.equals(bytes)) return { value: { ...whole, ...link }, added: [] };
    const delta = diff(old, bytes);
    const added = delta.filter(isNew);
    if (lengthOf(added) + VALUE_BYTES + PIECE_BYTES * delta.length >= bytes.length)
      return { value: whole, added: [bytes] };
    const pieces = delta.map((piece) => (isNew(piece) ? piece.length : ([piece.offset, piece.length] as const)));
    return { value: { ...whole, ...link, pieces }, added };
  }
}

const lengthOf = (pieces: readonly Buffer[]): number => pieces.reduce((sum, { length }) => sum + length, 0);

/** How a new value names this one as its base. It skips one that only names another, so a chain has only changes. */
function linkTo({ ref, record, value }: Located): Required<Pick<Value, "base" | "root">> {
  return {
    base: isSame(value) ? (value.base as Ref) : ref,
    root: value.root ?? [record.parts?.[0] ?? record.seq, record.at],
  };
}
