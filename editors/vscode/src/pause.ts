/** Tells an answer from a key or a click that was meant for something else. */

/** Longer than a double click, than the delay before a held key repeats, and than it takes to notice a question. */
export const PAUSE_MS = 700;

/** The quiet moment that has to follow a question, or the answer before, until input can answer. */
export class Pause {
  private endsAt = 0;

  restart(): void {
    this.endsAt = performance.now() + PAUSE_MS;
  }

  /** Input that comes too soon restarts the pause as well, so that a held key never gets through. */
  admitsAnswer(): boolean {
    const over = performance.now() >= this.endsAt;
    this.restart();
    return over;
  }
}
