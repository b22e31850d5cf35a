// Shows that a property can fail: a filter over the call stream takes one safeguard out of a protocol.
import fc from "fast-check";
import { expect } from "vitest";
import { cases } from "../support/kit.js";

/** A `prepare` under which the calls that `isSkipped` do nothing and report success. */
export const skipping = (isSkipped) => (world) =>
  world.intercept((call, task, perform) => {
    if (!isSkipped(call, task)) return perform();
    return call.name === "write" ? call.args[1].length : undefined;
  });

/** Whether a call appends a record of this kind to a journal or a log. */
export const appends = (kind) => (call) =>
  call.name === "write" && new RegExp(`^\\n\\w{8} ${kind}( |$)`).test(Buffer.from(call.args[1]).toString());

/** Whether a call of this name has a path that matches. */
export const calling = (name, pattern) => (call) =>
  call.name === name && call.args.flat().some((arg) => pattern.test(typeof arg === "string" ? arg : (arg?.path ?? "")));

/** Gives each process locks of its own in place of those that match, so that they exclude nobody. */
export const withPrivate = (lock) => (world) =>
  world.intercept(({ name, args }, { process }, perform) => {
    const hide = (arg) => (typeof arg === "string" ? arg.replace(lock, `$&.${process.name}`) : arg);
    return perform({ name, args: args.map(hide) });
  });

/** The property must fail, with this complaint, from each of several seeds. The search stops at the first failure. */
export function expectCaught(property, complaint, withinCases = 20_000) {
  const { seed: first } = fc.readConfigureGlobal();
  for (let offset = 0; offset < cases(2).numRuns; offset++) {
    const outcome = fc.check(property, { seed: first + offset, numRuns: withinCases, endOnFailure: true });
    expect(outcome.errorInstance?.message.split("\n")[0], `from seed ${first + offset}`).toMatch(complaint);
  }
}
