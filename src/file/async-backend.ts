// What the file back end adds for `openStore`: streams, and waiting for other processes.

import { tmpdir } from "node:os";
import type { AsyncBackend, Topic } from "../api/backend.js";
import { every, monotonic } from "../core/async/clock.js";
import { PROBE_MS, runNotFound } from "../core/index.js";
import { isRunUnderWay } from "../core/queue/state.js";
import { type Driver, fileBackend } from "./backend.js";
import { ChangeNotifier, fileWatching } from "./drivers/change-notifier.js";
import { detach, readAt } from "./fs/index.js";
import { IndexFeed } from "./index/feed.js";
import { journalPath } from "./index/journal.js";
import { filesOf } from "./index/reread.js";
import { metaPath, tracePath } from "./layout.js";
import { outputPath } from "./outputs/folder.js";
import { openOutputFile, pollOutput, withOutputLocked } from "./outputs/outputs.js";
import { advanceUpload, beginUpload, endUpload } from "./outputs/upload.js";
import { loadAwaitedRun } from "./queries/list.js";
import { Dispatcher } from "./queue/claim-next.js";
import { LIMITS } from "./queue/groups.js";
import { SCHEDULES } from "./queue/schedules.js";
import { RESOURCES, resourcePath } from "./resources.js";
import { locate } from "./runs/locate.js";
import { SETTINGS_FOLDER, settingPath } from "./settings.js";
import type { Store } from "./store.js";
import { type Op, sys } from "./sys/index.js";
import { fileTransfer } from "./transfer/transfer.js";

/** Two versions of a file can have one stamp, so a run that is waited for is read this often regardless. */
const REREAD_MS = 2000;

export function asyncFileBackend(store: Store, run: Driver<"async">["run"]): AsyncBackend {
  const dispatcher = new Dispatcher(store);

  function* pathsOf(topic: Topic): Op<[folders: string[], files: string[]]> {
    // Every write that can make a run due is announced there.
    const controls = [settingPath(store, LIMITS), metaPath(store, SETTINGS_FOLDER), metaPath(store, SCHEDULES)];
    if (topic.kind === "queue")
      return [[metaPath(store, SCHEDULES)], [journalPath(store), metaPath(store), store.root, ...controls]];
    const { kind, id } = topic;
    if (kind === "messages" && id)
      return [[], [resourcePath(store, "inbox", id), metaPath(store, RESOURCES.inbox.folder)]];
    if (id === undefined) return [[store.root, metaPath(store), metaPath(store, RESOURCES.log.folder)], []];
    const { copies } = yield* locate(store, id);
    const files = copies.map(({ dir, path }) => (kind === "events" ? tracePath(store, dir, id) : path));
    if (topic.kind !== "output") return [[], files];
    const folder = resourcePath(store, "outputs", id);
    return [[], [...files, folder, outputPath(folder, topic.name)]];
  }

  return {
    ...fileBackend<"async">(store, { run, ...fileWatching }, dispatcher),
    transfer: fileTransfer(store, run),
    async beginUpload(id, name, wait) {
      const upload = await run(withOutputLocked(store, id, name, wait, beginUpload));
      return {
        advance: (edit, last) =>
          run(withOutputLocked(store, id, name, wait, (output) => advanceUpload(output, upload, edit, last))),
        end: () => run(endUpload(upload)),
      };
    },
    async openOutput(id, name) {
      const opened = await run(openOutputFile(store, id, name));
      const file = await run(detach(opened, tmpdir()));
      const read = (position: number, length: number) => run(readAt(file, position, length));
      return { size: opened.stat.size, read, close: () => run(sys.close(file)) };
    },
    pollOutput: (id, name, read) => run(pollOutput(store, id, name, read)),
    subscribe(topic, notify) {
      const isWorker = topic.kind === "queue";
      const notifier = new ChangeNotifier(notify, isWorker || topic.id !== undefined);
      // If the probe fails, the poll reports why.
      const probe = () => run(dispatcher.rescuer.hasOwnerDied()).then((hasDied) => hasDied && notify(), notify);
      const startProbing = () => (isWorker ? every(PROBE_MS, probe) : undefined);
      let stopProbing = startProbing();
      return {
        async renew() {
          // The poll that follows probes the owners itself.
          stopProbing?.();
          stopProbing = startProbing();
          notifier.watch(...(await run(pathsOf(topic))));
        },
        close() {
          stopProbing?.();
          notifier.close();
        },
      };
    },
    pollRun(id) {
      let seen: string | undefined;
      let seenAt = 0;
      return async () => {
        // Every change of status replaces the file.
        const { copies } = await run(locate(store, id));
        const files = filesOf(copies);
        if (files === seen && monotonic() - seenAt < REREAD_MS) return undefined;
        // A file that this store has written is known, and says by itself whether the run is under way.
        const head = files === seen || copies.length > 1 ? undefined : store.known.soundFile(id, copies[0]?.stat)?.head;
        const current = head && isRunUnderWay(head) ? head : await run(loadAwaitedRun(store, id));
        // A run that was there gets until the next full read to come back: its store may be being restored.
        if (!current && (seen === undefined || files === seen)) throw runNotFound(id);
        seen = files;
        seenAt = monotonic();
        return current && isRunUnderWay(current) ? undefined : current;
      };
    },
    openFeed(selection) {
      const feed = new IndexFeed(store.index, selection);
      return { refresh: (signal) => run(feed.refresh(signal)), take: () => feed.take(), close: () => feed.close() };
    },
  };
}
