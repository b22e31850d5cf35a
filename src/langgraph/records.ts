// The events of a thread's run. They name each other by number and never by cursor, so a copy in another store loads.

import { isUtf8 } from "node:buffer";
import { crc32 } from "node:zlib";

/** A value's record, and its place there. */
export type Ref = readonly [seq: number, slot: number];

export interface Label {
  /** The channel. */
  readonly name: string;
  readonly version?: string | number;
  /** In an ancestry, the task that wrote the value. A seed has none. */
  readonly task?: string;
}

export interface Value extends Label {
  /** The serializer's. */
  readonly type: string;
  readonly size: number;
  /** Without `pieces`, the value is the same as this one. */
  readonly base?: Ref;
  /** Where its chain of bases begins. */
  readonly root?: readonly [seq: number, at: number];
  /** Where its new bytes begin in the record's payload. */
  readonly from?: number;
  /** A delta: a number of new bytes, or a range of the base. */
  readonly pieces?: readonly (number | readonly [offset: number, length: number])[];
}

export interface Payload {
  readonly text?: string;
  readonly base64?: string;
  /** The records that hold a large payload. */
  readonly parts?: readonly number[];
}

interface About {
  readonly ns: string;
  /** The checkpoint's. */
  readonly id: string;
  /** In a copy that pruning made, the number of the original, which decides between two records. */
  readonly was?: number;
  /** Its invocation had been aborted already, so no other turn has to give way to it. */
  readonly aborted?: true;
}

/** Its values are the checkpoint without its channels, the metadata, and then the channels. */
export interface CheckpointHead extends About {
  readonly kind: "checkpoint";
  readonly parent?: string;
  /** Its place in the order of checkpoints, if its id would put it too early. Ids follow their process's clock. */
  readonly rank?: string;
  /** LangGraph's version of the format. */
  readonly v: number;
  readonly step?: number;
  /** The nodes that are still to run. */
  readonly next: readonly string[];
  /** In a subgraph, the root graph's checkpoint that it ran under. */
  readonly under?: string;
}

export interface WritesHead extends About {
  readonly kind: "writes";
  readonly task: string;
  readonly path?: string;
  /** Set if the writes were stored outside any known turn: a random name for their caller. */
  readonly unfencedBy?: string;
}

/** What a checkpoint's delta channels need of its pruned ancestors, newest first. */
export interface AncestryHead extends About {
  readonly kind: "ancestry";
}

export type Head = CheckpointHead | WritesHead | AncestryHead;
export type Content = Payload & { readonly values: readonly Value[] };

/** Sums up all that precedes it, so that a reader knows whether to go further back. */
export interface Index {
  readonly kind: "index";
  /** The greatest id or rank of a checkpoint. */
  readonly top: string;
  /** Their hashes, with spaces between. */
  readonly namespaces: string;
  /** The records before this one are pruned, whether or not their bytes are gone yet. */
  readonly floor: number;
  /** No later record may depend on one before this. */
  readonly cut: number;
}

export type Body = (Head & Content) | Index | ({ readonly kind: "part" } & Payload);

export interface Stamp {
  /** Tells this log from that of a deleted thread with the same id. */
  readonly log: string;
  /** Counts from 1 without gaps, so that a lost record is noticed. */
  readonly seq: number;
  /** About how many bytes of changes the log has up to here. Values that were only repeated do not count. */
  readonly at: number;
}

export type LogRecord = Body & Stamp;
export type Stored<H extends Head = Head> = H & Content & Stamp;

export const CHECKPOINT_SLOT = 0;
export const METADATA_SLOT = 1;
export const FIRST_CHANNEL_SLOT = 2;

/** The checksum starts from the run's id, so another thread's record fails it. `bytes` is the event's size. */
export function seal(runId: string, record: object): { crc: number; bytes: number } {
  const text = JSON.stringify(record);
  return { crc: crc32(text, crc32(runId)), bytes: text.length };
}

export const hashOfNamespace = (ns: string): string => crc32(ns).toString(36);

/** JSON stays readable. Other bytes could grow sixfold as a JSON string. */
export function payloadOf(bytes: Buffer, isJson: boolean): Payload {
  return isJson && isUtf8(bytes) ? { text: bytes.toString() } : { base64: bytes.toString("base64") };
}

export function bytesOfPayload({ text, base64 = "" }: Payload): Buffer {
  return text === undefined ? Buffer.from(base64, "base64") : Buffer.from(text);
}
