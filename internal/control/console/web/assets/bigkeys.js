// Traffic and a scan tell which keys have been big. The panel lists those that still are,
// with the sizes that their shards give now.

import { get, post, query, Refusal } from "./api.js";
import { confirm } from "./dialog.js";
import { $, badge, fill, grid, h, listing, note } from "./dom.js";
import { explain } from "./explain.js";
import { bytes, plural, whole } from "./format.js";
import { nameOf, treatmentOf } from "./keys.js";
import { poll } from "./poll.js";

const SCAN_POLL_MS = 1000;
// This many keys are watched from traffic, and as many from a scan.
const MOST_WATCHED = 100;

const idOf = (k) => `${k.database} ${k.key}`;
const byID = (keys) => new Map(keys.map((k) => [idOf(k), k]));

export class BigKeys {
  #pool;
  #measureSoon;
  #hot = new Map();
  #seen = new Map();
  #scanned = new Map();
  #listed = [];
  #news = "Seen in traffic. A scan looks at every key.";
  #scan = null;

  // pauseMs() is the time between two measurements.
  constructor(pool, pauseMs) {
    this.#pool = pool;
    this.#measureSoon = poll(() => this.#measure(), pauseMs);
  }

  noteTraffic({ hot, big }) {
    const earlier = this.#seen;
    this.#hot = byID(hot);
    this.#seen = byID(big.slice(0, MOST_WATCHED));
    if (earlier.size === 0 && this.#seen.size > 0) this.#measureSoon();
    this.#show();
  }

  // A scan lasts as long as its request, so closing the tab ends it.
  toggleScan() {
    if (this.#scan) return this.#scan.abort();
    confirm({
      title: "Scan every shard for big keys?",
      text: "It asks each shard for the size of every key, which adds to its load until it is done. You can stop it at any time.",
      verb: "Scan",
      action: () => void this.#runScan(),
    });
  }

  async #measure() {
    const watched = new Map([...this.#scanned, ...this.#seen]);
    if (watched.size > 0) {
      const keys = [...watched.values()].map(({ key, database }) => ({ key, database }));
      const { big, unmeasured } = await query("bigkeys/measure", { pool: this.#pool, keys });
      const known = new Map([...watched, ...byID(this.#listed)]);
      this.#listed = [...big, ...unmeasured.map((k) => ({ ...known.get(idOf(k)), unmeasured: true }))].sort((a, b) => b.bytes - a.bytes);
    } else {
      this.#listed = [];
    }
    this.#show();
  }

  async #runScan() {
    const scan = (this.#scan = new AbortController());
    this.#tell("Scanning…");
    const watcher = setInterval(async () => {
      const progress = await get("bigkeys").catch(() => null); // The scan's own request reports a failure.
      if (progress && this.#scan === scan) this.#tell(`Scanning: ${whole(progress.scanned)} of ${plural(progress.total, "key")}`);
    }, SCAN_POLL_MS);
    const news = await post("bigkeys", { pool: this.#pool }, scan.signal).then(({ keys, scanned, found }) => {
      this.#scanned = byID(keys.slice(0, MOST_WATCHED));
      this.#measureSoon();
      return `A scan of ${plural(scanned, "key")} found ${plural(found, "big one")}${found > MOST_WATCHED ? `, of which the ${MOST_WATCHED} biggest are listed` : ""}.`;
    }, (error) => (scan.signal.aborted ? "The scan was stopped."
      : error instanceof Refusal ? `The scan failed: ${explain(error.message)}` : `The scan failed, since the proxy did not answer (${error.message}).`));
    clearInterval(watcher);
    this.#scan = null;
    this.#tell(news);
  }

  #tell(news) {
    this.#news = news;
    fill($("scan"), this.#scan ? "Stop the scan" : "Scan…");
    this.#show();
  }

  #show() {
    listing($("big"), {
      items: this.#listed,
      empty: "No key is known to be big.",
      footer: note(this.#news),
      draw: (shown) => grid([
        ["Key", nameOf, "text"],
        ["Size", (k) => [bytes(k.bytes), k.unmeasured && h("small.below", "when last seen")], "number"],
        ["Members", (k) => whole(k.members), "number"],
        ["Treatment", (k) => (this.#hot.has(idOf(k)) ? treatmentOf(this.#hot.get(idOf(k))) : badge("calm", "not hot")), "wraps"],
      ], shown),
    });
  }
}
