/** One file of a proposal as it would land: with the user's typing, and without the hunks that they have rejected. */

import type { Diff } from "@agentclientprotocol/sdk";
import { applyPatch, diffArrays, structuredPatch } from "diff";
import type { Hunk } from "./shared";

const DIFF_TIMEOUT_MS = 500;

/** Lines, counted from 0, with the end left out. */
export interface Span {
  start: number;
  end: number;
}

/** The user's text, and the text in which they began to type. */
export interface Typing {
  proposed: string;
  text: string;
}

export class Sheet {
  readonly before: string;
  /** Whether it holds the whole file. The daemon sends only excerpts of a very large one. */
  readonly whole: boolean;
  readonly editable: boolean;
  text: string;
  /** What the editor's "Don't Save" goes back to. */
  saved: string;
  /** The text before each hunk, and after the last. */
  private readonly gaps: string[] = [];
  /** For each rejected hunk, the sheet's text just before the rejection, and the hunk's own part of it. */
  private readonly rejected = new Map<Hunk, { text: string; part?: string }>();

  constructor(
    readonly path: string,
    readonly hunks: Hunk[],
    diffs: Diff[],
    editable: boolean,
  ) {
    const base = linesOf(diffs[0]?.oldText ?? "");
    const fits = ({ oldStart, oldText }: Hunk) =>
      oldStart <= base.length + 1 &&
      base.slice(oldStart - 1, oldStart - 1 + linesOf(oldText).length).join("") === oldText;
    this.whole = diffs.length === 1 && hunks.every(fits);
    let line = 0;
    for (const { oldStart, oldText } of hunks) {
      this.gaps.push(this.whole ? base.slice(line, oldStart - 1).join("") : `⋯ line ${oldStart}\n`);
      line = oldStart - 1 + linesOf(oldText).length;
    }
    this.gaps.push(this.whole ? base.slice(line).join("") : "");
    this.before = this.joined((hunk) => hunk.oldText);
    this.text = this.saved = this.proposed;
    // The editor would turn a lone carriage return into a line break.
    this.editable = editable && this.whole && this.text === diffs[0]?.newText && !/\r/.test(this.before + this.text);
  }

  /** The text that the decisions alone would give. */
  get proposed(): string {
    return this.joined((hunk) => this.sideOf(hunk));
  }

  get typing(): Typing | undefined {
    const { proposed, text } = this;
    return text === proposed ? undefined : { proposed, text };
  }

  /** Each hunk with the lines that it now has in the text. */
  get places(): (Span & { hunk: Hunk })[] {
    const edits = editsBetween(this.proposed, this.text);
    return this.hunks.map((hunk) => ({ hunk, ...follow(this.spanOf(hunk), edits).to }));
  }

  /** Finds where lines of the whole proposal are in the text now. A line that has changed has no place. */
  lineFinder(): (line: number) => number | undefined {
    const edits = editsBetween(
      this.joined((hunk) => hunk.newText),
      this.text,
    );
    return (line) => {
      const last = edits.findLast(({ from }) => from.start <= line);
      if (!last) return line;
      return line < last.from.end ? undefined : line + last.to.end - last.from.end;
    };
  }

  isSame(other: Sheet): boolean {
    const facts = (sheet: Sheet) => JSON.stringify([sheet.before, sheet.hunks, sheet.editable]);
    return facts(this) === facts(other);
  }

  /** Puts the old lines in the place of each hunk that is rejected, and brings back each that no longer is. */
  reject(isRejected: (hunk: Hunk) => boolean): void {
    const { text } = this;
    for (const hunk of this.hunks.filter((hunk) => isRejected(hunk) !== this.rejected.has(hunk))) {
      const earlier = this.rejected.get(hunk);
      const swapped = this.swapped(this.text, hunk, earlier?.part);
      [this.text, this.saved] = [swapped.text, this.swapped(this.saved, hunk).text];
      if (earlier) this.rejected.delete(hunk);
      else this.rejected.set(hunk, { text, part: swapped.removed });
    }
  }

  /** Takes the editor's text. Returns the hunks whose rejection the user has just undone there. */
  type(text: string): Hunk[] {
    const undone = [...this.rejected].filter(([, earlier]) => earlier.text === text && text !== this.text);
    this.text = text;
    for (const [hunk] of undone) {
      this.saved = this.swapped(this.saved, hunk).text;
      this.rejected.delete(hunk);
    }
    return undone.map(([hunk]) => hunk);
  }

  /** Applies typing from an earlier showing of this proposal. Returns false if it no longer fits. */
  restore({ proposed, text }: Typing): boolean {
    const patch = () => structuredPatch("", "", proposed, text, "", "", { context: 1 });
    const merged = proposed === this.proposed ? text : applyPatch(this.proposed, patch());
    if (merged === false || !this.editable) return false;
    this.text = this.saved = merged;
    return true;
  }

  discardTyping(): void {
    this.text = this.saved = this.proposed;
  }

  private sideOf(hunk: Hunk): string {
    return this.rejected.has(hunk) ? hunk.oldText : hunk.newText;
  }

  private joined(side: (hunk: Hunk) => string): string {
    return (
      this.hunks.map((hunk, index) => `${this.gaps[index] ?? ""}${side(hunk)}`).join("") + (this.gaps.at(-1) ?? "")
    );
  }

  private spanOf(wanted: Hunk): Span {
    const span = { start: 0, end: 0 };
    for (const [index, hunk] of this.hunks.entries()) {
      span.start = span.end + linesOf(this.gaps[index] ?? "").length;
      span.end = span.start + linesOf(this.sideOf(hunk)).length;
      if (hunk === wanted) break;
    }
    return span;
  }

  /** Replaces a hunk, and any typing in it, with its other side. */
  private swapped(text: string, hunk: Hunk, part?: string): { text: string; removed?: string } {
    const [proposed, lines, span] = [linesOf(this.proposed), linesOf(text), this.spanOf(hunk)];
    const { from, to } = follow(span, editsBetween(this.proposed, text));
    const other = part ?? (this.rejected.has(hunk) ? hunk.newText : hunk.oldText);
    const middle = [...proposed.slice(from.start, span.start), other, ...proposed.slice(span.end, from.end)];
    const exact = from.start === span.start && from.end === span.end;
    return {
      text: [...lines.slice(0, to.start), ...middle, ...lines.slice(to.end)].join(""),
      removed: exact ? lines.slice(to.start, to.end).join("") : undefined,
    };
  }
}

export function linesOf(text: string): string[] {
  return text.match(/[^\n]*\n|[^\n]+/g) ?? [];
}

interface Edit {
  from: Span;
  to: Span;
}

function editsBetween(before: string, after: string): Edit[] {
  if (before === after) return [];
  const [old, now] = [linesOf(before), linesOf(after)];
  const runs = diffArrays(old, now, { timeout: DIFF_TIMEOUT_MS });
  if (!runs) return [{ from: { start: 0, end: old.length }, to: { start: 0, end: now.length } }];
  const edits: Edit[] = [];
  let [oldLine, newLine] = [0, 0];
  for (const { added, removed, count } of runs) {
    const from = { start: oldLine, end: (oldLine += added ? 0 : count) };
    const to = { start: newLine, end: (newLine += removed ? 0 : count) };
    const last = edits.at(-1);
    if (!added && !removed) continue;
    if (last?.from.end === from.start) [last.from.end, last.to.end] = [from.end, to.end];
    else edits.push({ from, to });
  }
  // Lines that were changed one for one are separate edits, so that a hunk does not take its neighbour along.
  return edits.flatMap(({ from, to }) => {
    const length = from.end - from.start;
    if (length !== to.end - to.start) return [{ from, to }];
    const line = (start: number) => ({ start, end: start + 1 });
    return Array.from({ length }, (_, index) => ({ from: line(from.start + index), to: line(to.start + index) }));
  });
}

/** Widens a span to the edits that overlap it or add lines at its ends, and finds it in the edited text. */
function follow(span: Span, edits: Edit[]): Edit {
  const from = { ...span };
  let [shift, growth] = [0, 0];
  for (const edit of edits) {
    const { start, end } = edit.from;
    const added = edit.to.end - edit.to.start - (end - start);
    if (start === end ? span.start <= start && start <= span.end : start < span.end && end > span.start) {
      [from.start, from.end] = [Math.min(from.start, start), Math.max(from.end, end)];
      growth += added;
    } else if (end <= span.start) shift += added;
  }
  return { from, to: { start: from.start + shift, end: from.end + shift + growth } };
}
