// Runs BullMQ jobs through the port given, on the two queues named after it.
// While the flows' children wait in the second, it prints "waiting" and reads its input to the end.
import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";

setTimeout(() => assert.fail("a job has not finished"), 120_000).unref();
const [port, name, childQueue] = process.argv.slice(2);
const options = { connection: { host: "127.0.0.1", port: Number(port) } };
const parts = [];
function watched(part) {
  parts.push(part);
  return part.on("error", (error) => assert.fail(error));
}
async function work(job) {
  if (job.name === "flaky" && job.attemptsMade === 0) throw new Error("try again");
  if (job.name === "parent") return Object.values(await job.getChildrenValues()).sort();
  return job.data.n * 2;
}

const queue = watched(new Queue(name, options));
const flows = watched(new FlowProducer(options));
const events = watched(new QueueEvents(name, { ...options, lastEventId: "0" }));
watched(new Worker(name, work, options));
await events.waitUntilReady();

const jobs = [
  ...(await queue.addBulk([1, 2, 3].map((n) => ({ name: "plain", data: { n } })))),
  await queue.add("delayed", { n: 4 }, { delay: 100 }),
  await queue.add("urgent", { n: 5.25 }, { priority: 1 }),
  await queue.add("flaky", { n: 6 }, { attempts: 2, backoff: 20 }),
];
const finished = (some) => Promise.all(some.map((job) => job.waitUntilFinished(events)));
assert.deepEqual(await finished(jobs), [2, 4, 6, 8, 10.5, 12]);

const children = [
  { name: "child", queueName: name, data: { n: 1 } },
  { name: "flaky", queueName: childQueue, data: { n: 2 }, opts: { attempts: 2 } },
  { name: "child", queueName: childQueue, data: { n: 3 }, opts: { delay: 20 } },
];
const parents = await flows.addBulk(Array(8).fill({ name: "parent", queueName: name, children }));
console.log("waiting");
await text(process.stdin);

watched(new Worker(childQueue, work, options));
assert.deepEqual(await finished(parents.map(({ job }) => job)), Array(8).fill([2, 4, 6]));
assert.equal(await queue.getCompletedCount(), 22);
await Promise.all(parts.map((part) => part.close()));
console.log("passed");
