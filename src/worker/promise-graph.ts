// Tells whether a flow still waits for a promise, so that a wait which lost a race takes no later message.
//
// JavaScript does not tell a promise that it has lost. So while a flow's own code runs, V8's promise hooks note where
// each promise leads: to the promise that `then` derives, to the async function that awaits it, or to a combinator
// such as `Promise.race`. A promise has lost when every path from it ends in a combinator that has settled. Whatever
// the hooks cannot follow counts as still wanted.

import { promiseHooks } from "node:v8";

interface Node {
  /** One for each `then` and `await` of this promise. */
  readonly next: Node[];
  /** Of an `await`: the async function that it is taken to be in. */
  frame?: Node;
  /** Of a `then` that a combinator made: the combinator's promise. */
  joins?: Node;
  /** To be called when it gets a new `next`. */
  revivers?: (() => void)[];
  /** Of a combinator: a node that joins it. One that gets a `next` came from `finally`, which looks the same. */
  member?: Node;
  isResolved?: true;
}

/** A `WeakMap` would slow the collection of every promise. */
const NODE = Symbol("runstore");
type Watched = Promise<unknown> & { [NODE]?: Node };
const { then: nativeThen } = Promise.prototype;

/**
 * Set while a flow's code runs: the new promises that nothing follows yet, the latest last. An async function and a
 * combinator both make their own promise first, so the last one is that of the code which is running.
 */
let stack: Node[] | undefined;
let isInThen = false;
let users = 0;
let removeHooks: (() => void) | undefined;

function add(promise: Watched): Node {
  const node: Node = { next: [] };
  promise[NODE] = node;
  // A subclass may have a `then` of its own, which must not be hidden.
  if (Object.getPrototypeOf(promise) !== Promise.prototype) return node;
  // biome-ignore lint/suspicious/noThenProperty: it is a promise already.
  Object.defineProperty(promise, "then", { value: then, writable: true, configurable: true });
  return node;
}

function link(from: Node | undefined, to: Node): void {
  from?.next.push(to);
  popIfLast(from);
  for (const revive of from?.revivers?.splice(0) ?? []) revive();
}

function popIfLast(node: Node | undefined): void {
  if (node && stack?.at(-1) === node) stack.pop();
}

/** The functions that resolve a promise have neither a name nor source text. */
const isResolver = (handler: unknown): boolean =>
  typeof handler === "function" && handler.name === "" && String(handler).endsWith("{ [native code] }");

function then(this: Watched, ...handlers: Parameters<typeof nativeThen>): Promise<unknown> {
  isInThen = true;
  const derived = nativeThen.apply(this, handlers);
  isInThen = false;
  const node = add(derived);
  link(this[NODE], node);
  const target = stack?.at(-1);
  if (!target || !isResolver(handlers[0]) || !isResolver(handlers[1])) return derived;
  if (target.isResolved) {
    // An async function has returned this promise.
    node.next.push(target);
  } else {
    node.joins = target;
    target.member = node;
  }
  return derived;
}

function init(promise: Watched, parent: Watched | undefined): void {
  if (!stack || isInThen) return;
  if (!parent) return void stack.push(add(promise));
  const node: Node = { next: [] };
  promise[NODE] = node;
  link(parent[NODE], node);
  while (stack.at(-1)?.member?.next.length === 0) stack.pop();
  node.frame = stack.pop();
}

function before(promise: Watched): void {
  const node = promise[NODE];
  stack = node && [node.frame ?? node];
}

function after(): void {
  stack = undefined;
}

function settled(promise: Watched): void {
  const node = promise[NODE];
  if (node) node.isResolved = true;
  popIfLast(node);
}

/** Keeps the hooks installed until the returned function is called. */
export function watchPromises(): () => void {
  if (users++ === 0) removeHooks = promiseHooks.createHook({ init, before, after, settled }) as () => void;
  return () => void (--users === 0 && removeHooks?.());
}

/** Calls an async function as a flow's code. What its promises go on to run counts as that too. */
export function asFlowCode<T>(run: () => Promise<T>): Promise<T> {
  stack = [];
  const running = run();
  stack = undefined;
  return running;
}

/** Says that a promise which was just made belongs to no async function. */
export const markAsPlain = (promise: Watched): void => popIfLast(promise[NODE]);

/**
 * The hooks can take a `new Promise` for an async function. With `revive`, no answer rests on that guess, and a yes
 * holds until `revive` is called.
 */
export function hasLost(promise: Watched, revive?: () => void): boolean {
  const reached = new Set([promise[NODE]]);
  for (const node of reached) {
    if (!node) return false;
    const { next, joins, frame } = node;
    if (next.length > 0) for (const each of next) reached.add(each);
    else if (joins) reached.add(joins.isResolved ? node : joins);
    else if (frame && !frame.isResolved && !revive) reached.add(frame);
    else return false;
  }
  if (revive) for (const node of reached as Set<Node>) node.revivers = [...(node.revivers ?? []), revive];
  return true;
}
