import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { Lifetime } from "../../src/api/lifetime.ts";
import { pollUntil } from "../../src/api/poller.ts";
import { POLL_MS } from "../../src/core/index.ts";

test("a change between the first poll and the subscription does not wait for the next timed poll", async () => {
  const events = [];
  const subscribe = () => ({ renew: async () => events.push("watching"), close() {} });
  const poll = async () => (events.push("poll") === 1 ? Infinity : {});
  const polling = pollUntil({ subscribe }, new Lifetime(), {}, { topic: { kind: "queue" }, what: "a run" }, poll);
  await Promise.all([polling, sleep(POLL_MS / 2).then(() => events.push("late"))]);
  expect([...new Set(events.slice(0, -2)), ...events.slice(-2)]).toEqual(["poll", "watching", "poll", "late"]);
});
