// What a route is given.

import { fieldsOf } from "../../admin/phases.js";
import type { RunStore } from "../../index.js";
import { badRequest } from "../refusal.js";
import type { Tallies } from "./tallies.js";

export interface Call {
  readonly store: RunStore;
  readonly storeName: string | undefined;
  readonly readOnly: boolean;
  readonly tallies: Tallies;
  readonly params: Fields;
  /** Aborts when the client has gone. */
  readonly signal: AbortSignal;
}

/** The fields of a URL's query or of a body. Each has any number of texts. */
export class Fields {
  constructor(private readonly params: URLSearchParams) {}

  static ofBody(body: unknown): Fields {
    const params = new URLSearchParams();
    for (const [name, value] of Object.entries(fieldsOf(body))) {
      for (const each of [value].flat()) {
        if (typeof each === "object") throw badRequest(`${name} must be a text, a number or a flag`);
        params.append(name, String(each));
      }
    }
    return new Fields(params);
  }

  list(name: string): string[] {
    return this.params.getAll(name);
  }

  optional(name: string): string | undefined {
    const [value, second] = this.list(name);
    if (second !== undefined) throw badRequest(`${name} is given more than once`);
    return value;
  }

  text(name: string): string {
    const value = this.optional(name);
    if (value === undefined) throw badRequest(`${name} is missing`);
    return value;
  }

  oneOf<T extends string>(name: string, choices: readonly T[]): T | undefined {
    const value = this.optional(name) as T | undefined;
    if (value === undefined || choices.includes(value)) return value;
    throw badRequest(`${name} must be one of ${choices.join(", ")}`);
  }

  flag(name: string): boolean {
    return this.oneOf(name, ["true", "false"]) === "true";
  }

  counts(name: string): number[] {
    const values = this.list(name);
    if (values.every((value) => /^\d{1,15}$/.test(value))) return values.map(Number);
    throw badRequest(`${name} must be a whole number`);
  }

  count(name: string): number | undefined {
    return this.optional(name) === undefined ? undefined : this.counts(name)[0];
  }
}
