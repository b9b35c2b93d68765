/** Shows proposals in the diff editor, and takes the decisions that the user makes there. */

import * as path from "node:path";
import * as vscode from "vscode";
import type { Chat } from "./chat";
import { askText, REASON_PROMPT } from "./input";
import { Pause } from "./pause";
import { isAfter, Proposals, type Proposed, SCHEME } from "./proposals";
import type { PendingApproval } from "./requests";
import type { Verdict } from "./shared";
import { linesOf } from "./sheet";
import { openDiff } from "./tabs";
import type { Unsent } from "./unsent";

export class Reviews implements vscode.CodeLensProvider {
  /** Names the file whose proposal should open in its place, since the user is waiting for it there. */
  awaitedFile: () => string | undefined = () => undefined;
  private decided = "";
  private readonly proposals: Proposals;
  private readonly pause = new Pause();
  private readonly withLenses = new WeakSet<Proposed>();
  private readonly lensChanges = new vscode.EventEmitter<void>();
  readonly onDidChangeCodeLenses = this.lensChanges.event;
  private readonly problems = vscode.languages.createDiagnosticCollection(SCHEME);
  readonly disposables: vscode.Disposable[];

  constructor(
    private readonly chat: Chat,
    private readonly unsent: Unsent,
  ) {
    this.proposals = new Proposals(chat, unsent);
    this.disposables = [
      ...this.proposals.disposables,
      this.problems,
      vscode.languages.registerCodeLensProvider({ scheme: SCHEME }, this),
      chat.onChange(() => this.update()),
    ];
  }

  provideCodeLenses({ uri }: vscode.TextDocument): vscode.CodeLens[] {
    const file = this.answerableAt(uri);
    if (!file || !isAfter(uri)) return [];
    if (!this.withLenses.has(file)) this.pause.restart(); // They may appear under the pointer.
    this.withLenses.add(file);
    this.problems.set(uri, problemsOf(file));
    return file.sheet.places.flatMap(({ hunk, start }) => {
      const range = new vscode.Range(start, 0, start, 0);
      const lens = (title: string, command: string) =>
        new vscode.CodeLens(range, { title, command: `hermesd.${command}`, arguments: [uri, hunk.id] });
      const verdict = file.approval.verdict(hunk);
      if (verdict) return [lens(`${verdict === "accepted" ? "Accepted" : "Rejected"} (take back)`, "reopenHunk")];
      return [
        lens("$(check) Accept", "acceptHunk"),
        lens("$(close) Reject", "rejectHunk"),
        lens("Reject with a reason", "rejectHunkWithReason"),
      ];
    });
  }

  /** Whether a diff of the proposal is in view. */
  shows(approval: PendingApproval): boolean {
    return vscode.window.visibleTextEditors.some((e) => this.proposals.at(e.document.uri)?.approval === approval);
  }

  /** Whether the command that is running counts as an answer. It cannot tell a held key or a double click itself. */
  admitsAnswer(): boolean {
    if (this.pause.admitsAnswer()) return true;
    vscode.window.setStatusBarMessage("hermesd: That came too soon to be an answer. Wait a moment.", 3000);
    return false;
  }

  /** Starts the wait for an answer again, since something has appeared under the user's hands. */
  restartPause(): void {
    this.pause.restart();
  }

  fileOf(approval: PendingApproval | undefined, name: string): Proposed | undefined {
    return this.proposals.files.find((file) => file.approval === approval && file.sheet.path === name);
  }

  async show(file: Proposed | undefined, how: "unasked" | "asked" | "here" = "asked"): Promise<void> {
    if (!file) return;
    const { sheet, approval, before, after } = file;
    const line = sheet.places.find(({ hunk }) => !approval.verdict(hunk))?.start;
    await openDiff({ before, after, title: `${path.basename(sheet.path)} (proposed)`, line }, how);
    this.pause.restart();
  }

  /** With no hunk named, the one at or below the cursor. */
  async decideHunk(verdict: Verdict | undefined, uri?: vscode.Uri, id?: string, askWhy = false): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    const file = this.answerableAt(uri ?? editor?.document.uri);
    if (!file || !this.admitsAnswer()) return;
    const open = file.sheet.places.filter(({ hunk }) => !file.approval.verdict(hunk));
    const cursor = editor?.selection.active.line ?? 0;
    const hunk = id ?? (open.find(({ start, end }) => Math.max(start, end - 1) >= cursor) ?? open.at(-1))?.hunk.id;
    if (!hunk) return;
    const reason = askWhy ? await askText(this.unsent, `${file.key} ${hunk}`, "Reject", REASON_PROMPT) : "";
    if (reason === undefined) return;
    file.approval.decide([hunk], verdict, reason);
    if (verdict) await this.advance(file);
  }

  async decideFile(verdict: Verdict, uri?: vscode.Uri): Promise<void> {
    const file = this.answerableAt(uri ?? vscode.window.activeTextEditor?.document.uri);
    if (!file || !this.admitsAnswer()) return;
    const open = file.sheet.hunks.filter((hunk) => !file.approval.verdict(hunk)).map((hunk) => hunk.id);
    this.decideTogether(file, open, verdict);
    await this.advance(file);
  }

  /** Decides several of a file's hunks. To reject all that is left of a file is to reject the typing in it too. */
  decideTogether(file: Proposed, ids: string[], verdict?: Verdict): void {
    const { sheet, approval } = file;
    const kept = sheet.hunks.some((hunk) => !ids.includes(hunk.id) && approval.verdict(hunk) !== "rejected");
    if (verdict === "rejected" && !kept) this.proposals.discardTyping(file, true);
    approval.decide(ids, verdict);
  }

  discardTyping(file: Proposed | undefined): void {
    if (file) this.proposals.discardTyping(file, false);
  }

  private async advance({ approval, sheet }: Proposed): Promise<void> {
    const next = approval.undecided.find((hunk) => hunk.path === sheet.path) ?? approval.undecided[0];
    if (next) await this.show(this.fileOf(approval, next.path));
  }

  private answerableAt(uri?: vscode.Uri): Proposed | undefined {
    const file = this.proposals.at(uri);
    return file && this.chat.approvals.includes(file.approval) ? file : undefined;
  }

  private update(): void {
    const arrived = this.proposals.update();
    const decided = this.chat.approvals.map((a) => `${a.id}:${a.hunks.map((hunk) => a.verdict(hunk)).join()}`).join();
    if (decided === this.decided) return;
    this.decided = decided;
    this.pause.restart();
    for (const first of arrived) {
      const { approval } = first;
      // The edit then lands in a document, where the editor's own undo can take it back. A new file has none.
      for (const { path } of approval.sheets) vscode.workspace.openTextDocument(path).then(undefined, () => undefined);
      const awaited = this.fileOf(approval, this.awaitedFile() ?? "");
      if (awaited) void this.show(awaited, "here");
      else if (vscode.workspace.getConfiguration("hermesd").get("openDiffs")) void this.show(first, "unasked");
    }
    this.problems.clear();
    for (const file of this.proposals.files) this.problems.set(file.after, problemsOf(file));
    this.lensChanges.fire();
  }
}

/** Underlines what the daemon's note lists. The chat shows the note itself, whatever its form. */
function problemsOf({ approval, sheet }: Proposed): vscode.Diagnostic[] {
  const paths = approval.sheets.map((other) => other.path);
  const notes = approval.notes.filter((note) => {
    const name = /^New problems in (.*):\n/.exec(note)?.[1];
    const named = paths.filter((other) => other === name || other.endsWith(`/${name ?? ""}`));
    return sheet.whole && named.sort((a, b) => a.length - b.length)[0] === sheet.path;
  });
  if (!notes.length) return [];
  const [lines, find] = [linesOf(sheet.text), sheet.lineFinder()];
  return [...notes.join("\n").matchAll(/^- line (\d+): (\w+): (.+)$/gm)].flatMap(([, number, kind, message = ""]) => {
    const line = find(Number(number) - 1);
    if (line === undefined) return [];
    const text = lines[line]?.trimEnd() ?? "";
    const range = new vscode.Range(line, text.length - text.trimStart().length, line, text.length);
    return new vscode.Diagnostic(range, message, vscode.DiagnosticSeverity[kind === "error" ? "Error" : "Warning"]);
  });
}
