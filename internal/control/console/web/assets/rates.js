// Rates turns counts of requests and errors, by name, into rates a second.
export class Rates {
  #earlier;
  #latest;

  update(counts) {
    this.#earlier = this.#latest;
    this.#latest = { at: performance.now(), counts: new Map(counts) };
  }

  // of is NaN until a name has been seen twice, and after a restart has reset its counts.
  of(name, field) {
    const rise = this.#latest?.counts.get(name)?.[field] - this.#earlier?.counts.get(name)?.[field];
    return rise >= 0 ? (1000 * rise) / (this.#latest.at - this.#earlier.at) : NaN;
  }
}
