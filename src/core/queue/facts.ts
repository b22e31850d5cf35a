// What passes between a back end and a decision: the facts that a decision may ask for, and what it gives back.

import type { RunId } from "../ids.js";
import type { CheckedRun } from "../runs/run.js";
import type { MessagePositions, Substatus } from "./state.js";
import type { CancelRequest } from "./transitions.js";

/**
 * A computation that may ask the back end for facts, with `yield*`. What is yielded is the back end's own business:
 * system calls on files, and promises on PostgreSQL. So a fact costs nothing unless the decision needs it.
 */
export type Asking<T> = Generator<unknown, T, unknown>;

export interface OwnerFact {
  readonly isAlive: boolean;
  /** Who it is, and for a dead one how that is known, as in `pid 41 on "build-3" has ended`. */
  readonly description: string;
}

/** The runs that share an exclusive key. */
export interface Line {
  /** The other run that has started under the key and is not over. */
  readonly holder?: RunId;
  /** A run that its owner has yet to stop, in the cancelled tree of another run with the key. No run starts beside it. */
  readonly stopping?: RunId;
  /** Of those that are not over, the one with the lowest ticket. */
  readonly first?: RunId;
  /** Of those that are not over and replace the ones ahead, the one with the highest ticket. */
  readonly replacer?: { readonly runId: RunId; readonly ticket: number };
  /** Of the other stored runs in any status, the one with the highest order. */
  readonly highest?: { readonly runId: RunId; readonly order: number };
  readonly lastTicket?: number;
}

/** About the run that is locked. Each answer must hold until the decision is written. */
export interface Facts {
  readonly now: number;
  /** Undefined if nobody has claimed the run. */
  owner(): Asking<OwnerFact | undefined>;
  /** The request that no owner has served yet. */
  cancelRequest(): Asking<CancelRequest | undefined>;
  /** The cancellation of a tree that takes the run in, as its root or below. */
  cancelledTree(): Asking<CancelRequest | undefined>;
  /** Undefined if the parent is gone or has an owner. */
  parent(): Asking<{ readonly status: unknown; readonly substatus?: Substatus } | undefined>;
  hasMessage(names: readonly string[], consumed: MessagePositions | undefined): Asking<boolean>;
  /** How many of the listed children have not ended. Without a list, it matters only whether any child has not. */
  unfinishedChildren(among?: readonly string[]): Asking<number>;
  /** Takes the key's lock, which the back end keeps until the decision is written. */
  line(exclusive: string): Asking<Line>;
}

/** With no field set, nothing changes. */
export interface Decision {
  /** The run to write. */
  readonly run?: CheckedRun;
  /** The caller is to own the run. The back end checks the group's limits first. */
  readonly claims?: boolean;
  /** A request to store for the run's living owner. */
  readonly request?: CancelRequest;
  /** Records that the run's descendants are to be cancelled. */
  readonly tree?: CancelRequest;
  /** The write serves the pending cancel request. */
  readonly servesCancel?: boolean;
  /** The run is started again by its id, so what `cancelRun` left of an earlier cancellation goes. */
  readonly restarts?: boolean;
  /** A dead owner's claim stays, so that recovery still finds the run. */
  readonly keepsClaim?: boolean;
}

/** `run` is undefined if none is stored. A back end may call this again, after it has fenced off a dead owner. */
export type Decide = (run: CheckedRun | undefined, facts: Facts) => Asking<Decision>;

/**
 * What follows from a decision once it is committed and its locks are free. An effect can fail, or its process die, and
 * nothing records that it is owed: each follows from the runs themselves, so a worker's rescuer finds it again.
 */
export type Effect =
  /** Decide `onReview` for this run. */
  | { readonly kind: "review"; readonly runId: RunId }
  /** The same for the children that are cancelled with the run. */
  | { readonly kind: "review children" }
  /** The same for the runs that are ahead of it in its line. */
  | { readonly kind: "review line"; readonly exclusive: string }
  /** If a tree that is being cancelled takes the run in, carry on with that. */
  | { readonly kind: "continue tree" }
  /** The run no longer holds this exclusive key. */
  | { readonly kind: "free exclusive"; readonly exclusive: string }
  /** The run no longer has the deduplication key with this hash. */
  | { readonly kind: "free key"; readonly hash: string };

export interface Outcome extends Decision {
  readonly effects: readonly Effect[];
}
