// What the driver's errors mean. None is passed on as it is: some hold the client, and with it the password.

import { isRecord } from "../../core/data/json.js";
import { type ErrorCode, escapeControls, isStoreError, messageOf, RunStoreError } from "../../core/index.js";

/** An attempt that may go better a moment later. `error` is thrown once the time is up. */
export class RetryableError {
  constructor(
    /** `unreachable`: no server answered. `broken`: we gave a connection up, or it broke. `busy`: the server said no. */
    readonly kind: "unreachable" | "broken" | "busy",
    readonly error: RunStoreError,
  ) {}
}

/** The SQLSTATEs that our own routines raise. Their messages are ready for the caller. */
export const RAISED = { CLAIM_LOST: "RS003", FORMAT_TOO_NEW: "RS004" } as const;

const CODES: readonly (readonly [RegExp, ErrorCode])[] = [
  [/^(28...|42501)$/, "PERMISSION_DENIED"],
  [/^25006$/, "READ_ONLY"],
  [/^3D000$/, "INVALID_ARGUMENT"],
  [/^(42P07|42723|42710)$/, "NAME_CONFLICT"],
  [/^53100$/, "DISK_FULL"],
  [/^54...$/, "LIMIT_EXCEEDED"],
  [/^57014$/, "TIMEOUT"],
];
/** The session has ended, or the server takes none for now. */
const SESSION_ENDED = /^(08...|57P0.|25P0[34]|53300)$/;
/** PgBouncer has this one code for all of its own failures, so only its words tell which of them will not pass. */
const POOLER_STATE = "08P01";
const POOLER_REFUSALS: readonly (readonly [RegExp, ErrorCode])[] = [
  [/authentication failed|no such user|login rejected|bouncer config error/, "PERMISSION_DENIED"],
  [/no such database|database ".*" does not exist/, "INVALID_ARGUMENT"],
  [/unsupported startup parameter|(SSL|TLS .*) required|not allowed in statement pooling/, "CONFIG_INVALID"],
];
/** For failures of TLS, which come without a SQLSTATE. */
const ADVICE: readonly (readonly [RegExp, string])[] = [
  [/does not support SSL/, "; to connect without TLS, set sslmode=disable"],
  [/certificate/, "; check sslmode, the host's name, and the authority that sslrootcert names"],
];
/** A lock's time limit, a deadlock, or a conflict with another transaction. */
const CONTENDED = /^(55P03|40P01|40001)$/;

export function translate(
  thrown: unknown,
  secrets: readonly string[],
  connected: boolean,
): RetryableError | RunStoreError {
  const { code, severity } = isRecord(thrown) ? thrown : ({} as Record<string, unknown>);
  // A refusal from each of a host's addresses comes as one error without a message.
  const raw = messageOf(thrown) || String(code);
  const text = escapeControls(secrets.reduce((rest, secret) => rest.replaceAll(secret, "***"), raw));
  const details = { cause: Object.assign(new Error(text), { code }) };
  const state = severity !== undefined && typeof code === "string" ? code : undefined;

  const refusal = state === POOLER_STATE ? POOLER_REFUSALS.find(([words]) => words.test(raw))?.[1] : undefined;
  if (refusal) return new RunStoreError(refusal, `the server or its pooler says: ${text}`, details);
  // Whatever the code, a session that ends may have committed first. A pooler can pass on a refused login this late.
  const ended = connected && (severity === "FATAL" || severity === "PANIC") && !/^(28|3D)/.test(state ?? "");
  if (state === undefined || ended || SESSION_ENDED.test(state)) {
    const advice = ADVICE.find(([words]) => words.test(raw))?.[1] ?? "";
    const message = `${connected ? "lost the connection" : "cannot connect"} to PostgreSQL: ${text}${advice}`;
    const kind = connected || state !== undefined ? "broken" : "unreachable";
    return new RetryableError(kind, new RunStoreError("UNAVAILABLE", message, details));
  }
  if (CONTENDED.test(state)) {
    const message = `the time ran out while another transaction held a lock: ${text}`;
    return new RetryableError("busy", new RunStoreError("LOCK_TIMEOUT", message, details));
  }
  const own = Object.entries(RAISED).find(([, raised]) => raised === state)?.[0];
  if (own) return new RunStoreError(own as ErrorCode, text);
  const known = CODES.find(([pattern]) => pattern.test(state))?.[1];
  return new RunStoreError(known ?? "IO_ERROR", `PostgreSQL says: ${text}`, details);
}

/** For background work, which the next round makes up for. Bugs still throw. */
export async function succeeds(work: Promise<unknown>): Promise<boolean> {
  try {
    await work;
    return true;
  } catch (error) {
    if (error instanceof RetryableError || error instanceof RunStoreError) return false;
    throw error;
  }
}

/** Whether work on other runs can go on. */
export const concernsOneRow = (error: unknown): error is RunStoreError =>
  isStoreError(error, "RUN_DAMAGED", "LIMIT_EXCEEDED", "LOCK_TIMEOUT");
