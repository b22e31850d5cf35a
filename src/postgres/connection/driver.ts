// The parts of the `pg` package that the store uses, and loading it.

import type { EventEmitter } from "node:events";
import type { Socket } from "node:net";
import { RunStoreError } from "../../core/index.js";

export interface Client {
  /** The session's pid, as it was given at login. A pooler makes one up. */
  readonly processID?: number;
  binary?: boolean;
  query(config: object): Promise<{ rows: unknown[] } | { rows: unknown[] }[]>;
  /** With `true`, the connection is closed instead of being used again. */
  release(destroy: boolean): void;
  on(event: "error", listener: (error: unknown) => void): void;
  on(event: "notification", listener: (message: { payload?: string }) => void): void;
  off(event: "error", listener: (error: unknown) => void): void;
}

export interface Pool {
  readonly ending: boolean;
  connect(): Promise<Client>;
  end(): Promise<void>;
  on(event: string, listener: () => void): void;
}

export interface DriverPool extends Pool {
  readonly options: Record<string, unknown>;
  readonly Client: unknown;
  readonly totalCount: number;
  off(event: string, listener: () => void): void;
  listeners(event: string): (() => void)[];
}

/** A client before its pool hands it out. */
export interface DriverClient extends Pick<Client, "query" | "on"> {
  /** Emits each message of the server. */
  readonly connection: EventEmitter & { readonly stream: Socket & { authorizationError?: unknown } };
  connect(done?: (error?: unknown) => void): Promise<unknown> | undefined;
}

export interface Driver {
  readonly Pool: new (options: object) => DriverPool;
  readonly Client: new (options: object) => DriverClient;
}

export async function loadDriver(): Promise<Driver> {
  try {
    // @ts-expect-error: `pg` has no types of its own.
    return (await import("pg")).default as Driver;
  } catch (cause) {
    if (!/^(ERR_)?MODULE_NOT_FOUND$/.test((cause as { code?: string }).code ?? "")) throw cause;
    const message = 'runstore/postgres needs the package "pg", which is not installed; run `npm install pg`';
    throw new RunStoreError("DRIVER_MISSING", message, { cause });
  }
}
