// Adds jobs to a BullMQ queue and works them off, and prints how many seconds that took.
// Its arguments are a port, the queue's name, the number of jobs and how many are under way at once.
// It runs in a folder that has bullmq.
import { createRequire } from "node:module";

const { Queue, Worker } = createRequire(`${process.cwd()}/`)("bullmq");
const [port, name, count, atOnce] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(port) };
const concurrency = Number(atOnce);
const queue = new Queue(name, { connection, defaultJobOptions: { removeOnComplete: true } });
const worker = new Worker(name, async () => {}, { connection, concurrency });
worker.on("error", (error) => { throw error; });

async function pass(jobs) {
  const began = performance.now();
  let [unadded, unfinished] = [jobs, jobs];
  const finished = new Promise((resolve) => worker.on("completed", () => --unfinished === 0 && resolve()));
  await Promise.all(Array.from({ length: concurrency }, async () => {
    while (unadded-- > 0) await queue.add("job", { unadded });
  }));
  await finished;
  return (performance.now() - began) / 1000;
}

await pass(300); // Node compiles its code meanwhile.
console.log(await pass(Number(count)));
await Promise.all([worker.close(), queue.close()]);
