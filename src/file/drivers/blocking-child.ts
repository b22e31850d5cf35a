// Starting a program for the synchronous driver. `spawnSync` tells the pid only once the program has ended, which is too
// late to track it, and `spawn` needs the event loop to tell how it ended. So a thread of its own waits for the program.

import type { MessagePort } from "node:worker_threads";
import { type Child, type Exit, SysError } from "../sys/index.js";
import { type Launch, OUTPUT } from "./native.js";

const THREAD_START_MS = 60_000;

/** Sends two messages, and counts them in `sent`: the pid, and then how the program ended. Any message kills it. */
const THREAD = `
  const { program, args, options, port, sent } = process.getBuiltinModule("node:worker_threads").workerData;
  function send(message) {
    port.postMessage(message);
    Atomics.add(sent, 0, 1);
    Atomics.notify(sent, 0);
  }
  try {
    const child = process.getBuiltinModule("node:child_process").execFile(program, args, options, (error, stdout, stderr) => {
      send({ status: error ? error.code : 0, stdout, stderr });
      // Node now ends the thread. Bun 1.3 keeps it, and would crash if the port were closed.
      port.unref();
    });
    send(child.pid);
    child.stdin?.end();
    port.on("message", () => {
      if (child.pid !== undefined) child.kill("SIGKILL");
      child.stdout?.destroy();
      child.stderr?.destroy();
    });
  } catch (error) {
    send(undefined);
    send({ status: error.code });
  }`;

interface Thread {
  readonly program: string;
  readonly port: MessagePort;
  readonly sent: Int32Array;
}

/** The thread's next message, if it comes in time. `read` is how many have been received. */
function receive({ port, sent }: Thread, read: number, timeoutMs: number): { message: unknown } | undefined {
  Atomics.wait(sent, 0, read, timeoutMs);
  return process.getBuiltinModule("node:worker_threads").receiveMessageOnPort(port);
}

export function startBlocking(program: string, args: readonly string[], launch: Launch): Child {
  const { MessageChannel, Worker } = process.getBuiltinModule("node:worker_threads");
  const { port1, port2 } = new MessageChannel();
  const thread: Thread = { program, port: port1, sent: new Int32Array(new SharedArrayBuffer(4)) };
  const workerData = { program, args, options: { ...launch, ...OUTPUT }, port: port2, sent: thread.sent };
  // The host's flags and NODE_OPTIONS could load its own modules into the thread.
  const worker = new Worker(THREAD, { eval: true, execArgv: [], env: {}, workerData, transferList: [port2] });
  worker.unref();
  const started = receive(thread, 0, THREAD_START_MS);
  if (started) return { pid: started.message as number | undefined, handle: thread };
  killBlocking({ handle: thread });
  throw new SysError("ETIMEDOUT", "run", program);
}

export function waitBlocking({ handle }: Child, timeoutMs: number): Exit | undefined {
  const thread = handle as Thread;
  const exit = receive(thread, 1, timeoutMs)?.message as Exit | undefined;
  // In place of a status there is the code of what kept it from starting, or nothing after a signal.
  if (exit && typeof exit.status !== "number") throw new SysError(exit.status ?? "EINTR", "run", thread.program);
  return exit;
}

export function killBlocking({ handle }: Child): void {
  const { port } = handle as Thread;
  port.postMessage("kill");
  port.close();
}
