/** Keeps what the user has typed and not yet sent. It uses files, since a reload can lose a Memento's last writes. */

import { createHash } from "node:crypto";
import * as fs from "node:fs";
import * as path from "node:path";

const WRITE_AFTER_MS = 100;
const KEEP_MS = 30 * 24 * 3600 * 1000;

export class Unsent {
  private readonly unwritten = new Map<string, unknown>();
  private timer?: NodeJS.Timeout;

  /** All windows share the folder, and each has an id of its own. */
  constructor(
    private readonly folder: string,
    private readonly editorId: string,
    private readonly onError: (error: unknown) => void,
  ) {
    this.attempt(() => {
      fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
      for (const file of fs.readdirSync(folder).map((name) => path.join(folder, name))) {
        if (Date.now() - fs.statSync(file).mtimeMs > KEEP_MS) fs.rmSync(file);
      }
    });
  }

  get(key: string): unknown {
    if (this.unwritten.has(key)) return this.unwritten.get(key);
    const file = this.fileOf(key);
    return fs.existsSync(file) ? this.attempt((): unknown => JSON.parse(fs.readFileSync(file, "utf8"))) : undefined;
  }

  /** With no value, forgets the key. */
  set(key: string, value?: unknown): void {
    this.unwritten.set(key, value);
    this.timer ??= setTimeout(() => this.write(), WRITE_AFTER_MS);
  }

  write(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    for (const [key, value] of this.unwritten) {
      const file = this.fileOf(key);
      this.attempt(() => {
        if (value === undefined) {
          fs.rmSync(file, { force: true });
        } else {
          fs.writeFileSync(`${file}.new`, JSON.stringify(value));
          fs.renameSync(`${file}.new`, file);
        }
      });
    }
    this.unwritten.clear();
  }

  private fileOf(key: string): string {
    return path.join(this.folder, createHash("sha256").update(`${this.editorId} ${key}`).digest("hex").slice(0, 32));
  }

  private attempt<Result>(work: () => Result): Result | undefined {
    try {
      return work();
    } catch (error) {
      this.onError(error);
      return undefined;
    }
  }
}
