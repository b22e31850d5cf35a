// From LangGraph's checkpoints to records, and back.

import { isDeepStrictEqual, types } from "node:util";
import type { RunnableConfig } from "@langchain/core/runnables";
import {
  type ChannelVersions,
  type Checkpoint,
  type CheckpointMetadata,
  type CheckpointPendingWrite,
  type CheckpointTuple,
  maxChannelVersion,
  type PendingWrite,
  type SerializerProtocol,
  TASKS,
} from "@langchain/langgraph-checkpoint";
import { nextNodes } from "./channels.js";
import {
  CHECKPOINT_SLOT,
  type CheckpointHead,
  FIRST_CHANNEL_SLOT,
  METADATA_SLOT,
  type Ref,
  type Stored,
  type WritesHead,
} from "./records.js";
import type { Drafter, Thread } from "./thread.js";
import { type Input, type Serialized, SMALL_BYTES } from "./values.js";
import { rankAfter, type Step, writesOf } from "./window.js";

async function serialize(serde: SerializerProtocol, value: unknown): Promise<Serialized> {
  // Bytes are passed through as they are, and the caller may change them as soon as we wait.
  const [type, data] = await serde.dumpsTyped(
    types.isUint8Array(value) ? Uint8Array.prototype.slice.call(value) : value,
  );
  return {
    type,
    bytes: typeof data === "string" ? Buffer.from(data) : Buffer.from(data.buffer, data.byteOffset, data.length),
  };
}

export async function deserialize(serde: SerializerProtocol, { values }: Thread, ref: Ref): Promise<unknown> {
  const { type, bytes } = await values.load(ref);
  // The serializer may hand out the bytes themselves, and ours are cached.
  return serde.loadsTyped(type, new Uint8Array(bytes));
}

export function configOf(thread_id: unknown, checkpoint_ns: string, checkpoint_id: string): RunnableConfig {
  return { configurable: { thread_id, checkpoint_ns, checkpoint_id } };
}

/** Whether other bytes stand for the stored value, as they do if a serializer encrypts with a random nonce. */
async function isRespelt(serde: SerializerProtocol, thread: Thread, stored: Ref, fresh: Serialized): Promise<boolean> {
  if ((await thread.values.load(stored)).bytes.equals(fresh.bytes)) return false;
  const value = await serde.loadsTyped(fresh.type, new Uint8Array(fresh.bytes));
  return isDeepStrictEqual(value, await deserialize(serde, thread, stored));
}

interface Place {
  readonly ns: string;
  readonly parent: string | undefined;
  /** Whether the checkpoint becomes the latest, whatever its id. Otherwise it only comes after its parent. */
  readonly isLatest: boolean;
}

/**
 * Serializes the checkpoint at once, and returns the function that later drafts its record. Channels whose version has
 * not changed are serialized too, because a node may have changed their values in place.
 */
export async function prepareCheckpoint(
  serde: SerializerProtocol,
  { ns, parent, isLatest }: Place,
  checkpoint: Checkpoint,
  metadata: CheckpointMetadata,
  newVersions: ChannelVersions | undefined,
): Promise<Drafter> {
  const { channel_values: channelValues, ...rest } = checkpoint;
  const { id, v } = checkpoint;
  const step = typeof metadata?.step === "number" ? metadata.step : undefined;
  const head: CheckpointHead = {
    kind: "checkpoint",
    ns,
    id,
    parent,
    v,
    step,
    next: nextNodes(checkpoint),
    under: metadata?.parents?.[""],
  };
  const isNew = (name: string): boolean => !newVersions || Object.hasOwn(newVersions, name);
  // A first checkpoint has only the channels that it names, but a fork of one names none.
  const isWhole = parent !== undefined || metadata?.source === "fork";
  const channels = Object.entries(channelValues ?? {}).filter(([name]) => isWhole || isNew(name));
  const versions = new Map(Object.entries(checkpoint.channel_versions ?? {}));
  const entries = [["__checkpoint__", rest] as const, ["__metadata__", metadata] as const, ...channels];
  // A string cannot change in place, so it can wait until we know whether the parent has it.
  const fresh = await Promise.all(
    entries.map(([name, value]) => (typeof value === "string" && !isNew(name) ? undefined : serialize(serde, value))),
  );

  return async (thread) => {
    const { log } = thread;
    // Values are found through the parent and never by version alone, because two forks reach the same versions.
    const parentStep = parent === undefined ? undefined : await log.step(ns, parent);
    const { seq = 0, values: inherited = [] } = parentStep?.checkpoint ?? {};
    const slots = new Map(inherited.map(({ name }, slot) => [name, slot]));
    const inputs: Input[] = [];
    for (const [slot, [name, value]] of entries.entries()) {
      const [version, serialized] = [versions.get(name), fresh[slot]];
      const at = slots.get(name);
      const base = at === undefined ? undefined : ([seq, at] as const);
      const old = at === undefined ? undefined : inherited[at];
      const mayBeSame = base && old && version !== undefined && old.version === version && old.size >= SMALL_BYTES;
      const isSame = mayBeSame && (!serialized || (await isRespelt(serde, thread, base, serialized)));
      const label = { name, version };
      inputs.push({ label, base, serialized: isSame ? undefined : (serialized ?? (await serialize(serde, value))) });
    }
    // A checkpoint that is put again keeps its place.
    const again = log.window.step(ns, id)?.checkpoint;
    const rank = again ? again.rank : rankAfter(isLatest ? await log.latest(ns) : parentStep, id);
    return { head: { ...head, rank }, inputs };
  };
}

export async function prepareWrites(
  serde: SerializerProtocol,
  head: WritesHead,
  writes: PendingWrite[],
): Promise<Drafter> {
  const inputs = await Promise.all(
    writes.map(async ([name, value]) => ({ label: { name }, serialized: await serialize(serde, value) })),
  );
  return async () => ({ head, inputs });
}

export function metadataOf(serde: SerializerProtocol, thread: Thread, { seq }: Stored): Promise<CheckpointMetadata> {
  return deserialize(serde, thread, [seq, METADATA_SLOT]) as Promise<CheckpointMetadata>;
}

/** `threadId` is as the caller spelt it, which may be as a number. */
export async function tupleOf(
  serde: SerializerProtocol,
  thread: Thread,
  threadId: unknown,
  step: Step | undefined,
): Promise<CheckpointTuple | undefined> {
  if (!step?.checkpoint) return undefined;
  const { ns, id, parent, seq, values, v } = step.checkpoint;
  const load = (ref: Ref): Promise<unknown> => deserialize(serde, thread, ref);
  const channels: [string, unknown][] = [];
  for (const [slot, { name }] of values.entries())
    if (slot >= FIRST_CHANNEL_SLOT) channels.push([name, await load([seq, slot])]);
  const checkpoint = {
    ...((await load([seq, CHECKPOINT_SLOT])) as Checkpoint),
    channel_values: Object.fromEntries(channels),
  };
  const pendingWrites: CheckpointPendingWrite[] = [];
  for (const { task, channel, ref } of writesOf(step)) pendingWrites.push([task, channel, await load(ref)]);

  // Before version 4, a checkpoint's pending sends are among its parent's writes.
  if (v < 4 && parent !== undefined) {
    const sends = [];
    for (const { channel, ref } of writesOf(await thread.log.step(ns, parent)))
      if (channel === TASKS) sends.push(await load(ref));
    const versions = Object.values(checkpoint.channel_versions ?? {});
    checkpoint.channel_values[TASKS] = sends;
    checkpoint.channel_versions = {
      ...checkpoint.channel_versions,
      [TASKS]: versions.length > 0 ? maxChannelVersion(...versions) : 1,
    };
  }
  const metadata = await metadataOf(serde, thread, step.checkpoint);
  const tuple = { config: configOf(threadId, ns, id), checkpoint, metadata, pendingWrites };
  return parent === undefined ? tuple : { ...tuple, parentConfig: configOf(threadId, ns, parent) };
}
