// The command's two streams. Results go to stdout, and all that is said about them to stderr.
import { createInterface } from "node:readline";
import { misuse } from "./failure.js";
import { hidePasswords } from "./passwords.js";
import { json, safe } from "./text.js";

const { stdin, stdout, stderr, env } = process;
const CODES = { bold: 1, dim: 2, red: 31, green: 32, yellow: 33, magenta: 35, cyan: 36 };
export type Style = keyof typeof CODES;

const BLOCK_LENGTH = 64 * 1024;
const canDraw = (stream: NodeJS.WriteStream): boolean => stream.isTTY === true && env.TERM !== "dumb";
const useColor = !env.NO_COLOR && (env.FORCE_COLOR ? !/^(0|false)$/.test(env.FORCE_COLOR) : canDraw(stdout));

export const canDrawOnStdout = canDraw(stdout);
export const canDrawOnStderr = canDraw(stderr);

/** Aborts on Ctrl-C, on SIGTERM, and when stdout can take no more. */
export const interruption = new AbortController();

export const columns = (): number => (stdout.isTTY && stdout.columns) || Infinity;

export function paint(style: Style | undefined, text: string): string {
  return style && useColor && text !== "" ? `\u001b[${CODES[style]}m${text}\u001b[0m` : text;
}

/** Resolves once the data is on its way, so that a slow reader holds the command back and no memory fills. */
export function write(data: string | Uint8Array): Promise<void> {
  setStatusLine("");
  return new Promise((resolve, reject) => stdout.write(data, (error) => (error ? reject(error) : resolve())));
}

type Source<T> = Iterable<T> | AsyncIterable<T>;

export async function print(lines: Source<string>): Promise<void> {
  let block = "";
  for await (const line of lines) {
    block += `${line}\n`;
    if (block.length < BLOCK_LENGTH) continue;
    await write(block);
    block = "";
  }
  if (block !== "") await write(block);
}

export const printJson = (value: unknown): Promise<void> => write(`${json(value)}\n`);

/** One JSON array, an item a line, which is never held whole. */
export function printJsonArray(items: Source<unknown>): Promise<void> {
  async function* lines(): AsyncGenerator<string> {
    let waiting: string | undefined;
    for await (const item of items) {
      yield waiting === undefined ? "[" : `${waiting},`;
      waiting = json(item);
    }
    yield waiting === undefined ? "[]" : `${waiting}\n]`;
  }
  return print(lines());
}

let statusLine = "";

/** A line on stderr that the next output of any kind replaces. */
export function setStatusLine(text: string): void {
  if (text !== statusLine) stderr.write(`\r\u001b[K${text}`);
  statusLine = text;
}

export function note(...lines: string[]): void {
  setStatusLine("");
  for (const line of lines) stderr.write(`${safe(hidePasswords(line))}\n`);
}

export function noteJson(value: object): void {
  setStatusLine("");
  const text = JSON.stringify(value, (_, field) => (typeof field === "string" ? hidePasswords(field) : field));
  stderr.write(`${safe(text)}\n`);
}

export function warn(code: string, message: string, { json: asJson }: { json?: boolean }): void {
  if (asJson) noteJson({ warning: { code, message } });
  else note(message);
}

export const canAsk = (): boolean => stdin.isTTY === true && stderr.isTTY === true;

/** Only if `canAsk()`. */
export async function ask(question: string): Promise<boolean> {
  setStatusLine("");
  const reader = createInterface({ input: stdin, terminal: false, signal: interruption.signal });
  stderr.write(`${safe(hidePasswords(question))} [y/N] `);
  const { value: answer } = await reader[Symbol.asyncIterator]().next();
  reader.close();
  if (answer === undefined) stderr.write("\n");
  interruption.signal.throwIfAborted();
  return /^\s*y(es)?\s*$/i.test(answer ?? "");
}

/** `action` completes the sentence "This would ...". */
export async function confirm(action: string): Promise<boolean> {
  if (!canAsk()) throw misuse(`this would ${action}`, "Add --yes to go ahead, or --dry-run to see what it would do.");
  const agreed = await ask(`This will ${action}. Go ahead?`);
  if (!agreed) note("Nothing was changed.");
  return agreed;
}
