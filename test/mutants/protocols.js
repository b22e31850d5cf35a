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
    sources: ["file/claims/claim", "file/claims/recover", "file/claims/heartbeat"],
    tests: [...CLAIMING, "conformance/cancel"],
  },
  log: {
    sources: ["file/claims/log", "file/claims/session"],
    tests: CLAIMING,
  },
  moves: {
    sources: ["file/runs/locate", "file/runs/lock", "file/runs/read", "file/runs/write"],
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
    sources: ["file/retention/remove-resources", "file/retention/trash"],
    tests: ["sim/trash", "sim/deletion", "races/exhaustive/deletion", "races/retention."],
  },
  queue: {
    sources: ["file/queue/"],
    tests: ["races/queue", "conformance/queue", "conformance/cancel"],
  },
  messages: {
    sources: ["file/messages/"],
    tests: ["conformance/messages", "races/queue"],
  },
};
