// What `npm run test:mutants` can mutate, and the tests that each protocol answers to.
//
// A name that ends in "/" stands for all in that folder, and any other for the files whose names start with it.
// Tests run in this order, so the cheap ones come first. Code that removes trees is mutated in the simulator only.
import fs from "node:fs";

const CLAIMING = [
  "file/claims/takeover",
  "file/claims/log",
  "races/every-call",
  "races/exhaustive/claims.slow",
  "races/live.",
  "file/claims/claim",
  "file/claims/outside-changes",
];

const inFolder = (folder, names) => names.split(" ").map((name) => `${folder}/${name}`);

export const PROTOCOLS = {
  locks: {
    sources: ["file/lock/"],
    tests: [
      "file/lock/verdict",
      "file/lock/steal",
      "file/lock/failures",
      "file/lock/with-lock",
      "races/fairness",
      "races/exhaustive/lock.slow",
      "races/lock.",
    ],
  },
  claims: {
    sources: ["file/claims/claim", "file/queue/claim.", "file/claims/heartbeat"],
    tests: [...CLAIMING, "conformance/cancel"],
  },
  log: {
    sources: ["file/runs/log", "file/claims/log-writer", "file/queue/session"],
    tests: ["races/tail", ...CLAIMING],
  },
  moves: {
    sources: ["file/runs/locate", "file/run-locks/", "file/runs/read", "file/state/write"],
    tests: [
      "file/runs/copies",
      "file/claims/log",
      "races/exhaustive/runs.slow",
      "races/locations",
      "races/every-call",
      "races/store.",
      "file/runs/save",
    ],
  },
  journal: {
    sources: ["file/index/journal"],
    tests: [
      "file/index/run-index",
      "file/index/outside-changes",
      "races/exhaustive/index.slow",
      "races/forged-index",
      "races/large-store",
    ],
  },
  compaction: {
    sources: ["file/index/compact"],
    tests: [
      "file/index/run-index",
      "file/index/outside-changes",
      "races/exhaustive/index.slow",
      "races/upkeep.slow",
      "races/large-store",
    ],
  },
  deletion: {
    sources: ["file/retention/delete", "file/retention/finish-deletion", "file/retention/tombstone"],
    tests: [
      "sim/trash",
      "file/retention/delete",
      "file/retention/prune",
      "races/descendants",
      "races/exhaustive/deletion.slow",
      "sim/deletion",
    ],
  },
  trash: {
    sources: ["file/retention/remove-resources", "file/trash"],
    tests: ["sim/trash", "sim/deletion", "races/exhaustive/deletion.slow", "races/retention."],
  },
  queue: {
    sources: [
      ...inFolder("file/queue", "claim-next enqueue groups owners recover rescuer schedules"),
      ...inFolder("file/state", "children commit due-runs exclusive facts keys lines transition view"),
      "file/runs/sync",
    ],
    tests: [
      "file/queue/view",
      ...inFolder("races/directed", "workers groups keys exclusive schedules messages cancelling"),
    ],
  },
  cancelling: {
    sources: ["file/claims/cancel", "file/queue/cancel-run", "file/state/cancel-tree", "file/state/trees"],
    tests: ["races/directed/cancelling"],
  },
  messages: {
    sources: ["file/messages/", "file/queue/send", "core/queue/messages"],
    tests: ["races/directed/messages", "file/messages/", "conformance/messages"],
  },
  decisions: {
    sources: ["core/queue/decisions", "core/queue/outcome", "core/queue/transitions"],
    tests: ["core/decisions", ...inFolder("races/directed", "workers exclusive cancelling")],
  },
};

/** A slow test is chosen only by a prefix that ends in `.slow`. */
const matches = (name, prefix) => name.startsWith(prefix) && name.includes(".slow.") === prefix.endsWith(".slow");

export function filesIn(folder, prefixes, suffix) {
  const all = fs.readdirSync(folder, { recursive: true }).map((name) => name.replaceAll("\\", "/"));
  return prefixes.flatMap((prefix) => {
    const names = all.filter((name) => matches(name, prefix) && name.endsWith(suffix));
    if (names.length === 0) throw new Error(`no file matches ${folder}/${prefix}*${suffix}`);
    return names.sort().map((name) => `${folder}/${name}`);
  });
}
