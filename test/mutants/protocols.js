// What `npm run test:mutants` can mutate, and the tests that each protocol answers to.
//
// A name that ends in "/" stands for all in that folder, and any other for the files whose names start with it.
// Tests run in this order, so the cheap ones come first. Code that removes trees is mutated in the simulator only.

const CLAIMING = [
  "file/claims/takeover",
  "file/claims/log",
  "races/every-call",
  "races/exhaustive/claims",
  "races/live.",
  "file/claims/claim",
  "file/claims/outside-changes",
];

const QUEUE_CONFORMANCE = ["owners", "controls", "schedules", "cancel", "queue"].map((name) => `conformance/${name}`);

export const PROTOCOLS = {
  locks: {
    sources: ["file/lock/"],
    tests: [
      "file/lock/verdict",
      "file/lock/steal",
      "file/lock/failures",
      "file/lock/with-lock",
      "races/fairness",
      "races/exhaustive/lock",
      "races/lock.",
    ],
  },
  claims: {
    sources: ["file/claims/claim", "file/queue/claim.", "file/queue/recover", "file/claims/heartbeat"],
    tests: [...CLAIMING, "conformance/cancel"],
  },
  log: {
    sources: ["file/runs/log", "file/queue/session"],
    tests: CLAIMING,
  },
  moves: {
    sources: ["file/runs/locate", "file/run-locks/", "file/runs/read", "file/state/write"],
    tests: [
      "file/runs/copies",
      "file/claims/log",
      "races/exhaustive/runs",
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
      "races/exhaustive/index",
      "races/forged-index",
      "races/large-store",
    ],
  },
  compaction: {
    sources: ["file/index/compact"],
    tests: [
      "file/index/run-index",
      "file/index/outside-changes",
      "races/exhaustive/index",
      "races/upkeep",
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
      "races/exhaustive/deletion",
      "sim/deletion",
    ],
  },
  trash: {
    sources: ["file/retention/remove-resources", "file/trash"],
    tests: ["sim/trash", "sim/deletion", "races/exhaustive/deletion", "races/retention."],
  },
  queue: {
    sources: [
      ...["claim-next", "enqueue", "groups", "owners", "rescuer", "schedules"].map((name) => `file/queue/${name}`),
      ...["commit", "exclusive", "facts", "keys", "lines", "transition", "view"].map((name) => `file/state/${name}`),
    ],
    tests: [...QUEUE_CONFORMANCE, "file/queue/", "file/messages/", "races/controls", "races/queue"],
  },
  cancelling: {
    sources: ["file/claims/cancel", "file/queue/cancel-run", "file/state/cancel-tree", "file/state/trees"],
    tests: [...QUEUE_CONFORMANCE, "file/messages/", "file/claims/claim", "races/queue", "races/live."],
  },
  messages: {
    sources: ["file/messages/", "file/queue/send"],
    tests: ["file/messages/", "conformance/messages", "conformance/owners", "races/queue"],
  },
  decisions: {
    sources: ["core/queue/decisions", "core/queue/outcome", "core/queue/transitions"],
    tests: ["core/decisions", ...QUEUE_CONFORMANCE],
  },
};
