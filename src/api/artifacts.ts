// The methods of `openStore` for outputs and events that stream or wait.
import { readAt } from "../disk/read.js";
import { runAsync } from "../drivers/async.js";
import type { ReadEventsOptions } from "../model/events.js";
import { checkOptions, type WaitOptions } from "../model/options.js";
import { isStream } from "../model/outputs.js";
import { TraceReader } from "../store/events.js";
import { appendOutput, OutputWriter, openOutputFile, writeOutput } from "../store/outputs.js";
import type { Store } from "../store/store.js";
import { sys } from "../sys/op.js";
import { type EventSource, streamEvents } from "./event-stream.js";
import type { Lifetime } from "./lifetime.js";
import { appendStream, type OutputSink, readableOf, writeStream } from "./streams.js";
import type { RunStore } from "./types.js";
import { Rounds } from "./watch.js";

type Streaming = Pick<RunStore, "writeOutput" | "appendOutput" | "openOutput" | "readEvents">;

function sinkOf(writer: OutputWriter): OutputSink {
  return {
    append: (data, part) => runAsync(writer.append(data, part)),
    begin: () => runAsync(writer.begin()),
    advance: (edit, last) => runAsync(writer.advance(edit, last)),
    end: () => runAsync(writer.end()),
  };
}

function eventSource(trace: TraceReader): EventSource {
  const folders: string[] = [];
  let rounds: Rounds | undefined;
  return {
    reader: trace.reader,
    page() {
      rounds?.start();
      return runAsync(trace.page());
    },
    async wait(span) {
      rounds ??= new Rounds(folders, span);
      // A folder that was not watched during the last page is looked at again at once.
      if (folders[0] === trace.folder) await rounds.wait();
      folders[0] = trace.folder;
    },
  };
}

export function streamingMethods(store: Store, lifetime: Lifetime): Streaming {
  return {
    writeOutput: (runId, name, data, options) =>
      lifetime.call("writeOutput", runId, () => {
        if (!isStream(data)) return runAsync(writeOutput(store, runId, name, data, options));
        const sink = sinkOf(new OutputWriter(store, runId, name, options));
        return writeStream(sink, data, store.outputs.maxOutputBytes, options?.signal);
      }),
    appendOutput: (runId, name, data, options) =>
      lifetime.call("appendOutput", runId, () => {
        if (!isStream(data)) return runAsync(appendOutput(store, runId, name, data, options));
        return appendStream(sinkOf(new OutputWriter(store, runId, name, options)), data, options?.signal);
      }),
    openOutput: (runId, name, options: WaitOptions = {}) =>
      lifetime.call("openOutput", runId, async () => {
        checkOptions(options);
        const { file, stat } = await runAsync(openOutputFile(store, runId, name, options.signal));
        const read = (position: number, length: number) => runAsync(readAt(file, position, length));
        return readableOf({ size: stat.size, read, close: () => runAsync(sys.close(file)) }, runId, options.signal);
      }),
    readEvents: (runId, options: ReadEventsOptions = {}) =>
      streamEvents(lifetime, runId, options, () => eventSource(new TraceReader(store, runId, options))),
  };
}
