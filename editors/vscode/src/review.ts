/** Shows proposals in the diff editor. Both sides are read-only copies, so a review never touches the user's text. */

import * as path from "node:path";
import * as vscode from "vscode";
import type { Chat } from "./chat";
import { Pause } from "./pause";
import type { PendingApproval } from "./requests";
import type { Hunk, Verdict } from "./shared";

const SCHEME = "hermesd-proposal";

/** One file of a proposal. */
interface Sheet {
  approval: PendingApproval;
  path: string;
  before: string;
  after: string;
  /** Whether these are the whole file, and not excerpts. */
  whole: boolean;
  /** Each hunk with its lines in `after`. */
  places: { hunk: Hunk; range: vscode.Range }[];
}

export class Reviews implements vscode.TextDocumentContentProvider, vscode.CodeLensProvider {
  /** Whether the user has worked in a file since they last did something in the chat. */
  editing = false;
  private sheets: Sheet[] = [];
  private drawn = "";
  private readonly pause = new Pause();
  private readonly withLenses = new WeakSet<Sheet>();
  private readonly lensChanges = new vscode.EventEmitter<void>();
  readonly onDidChangeCodeLenses = this.lensChanges.event;
  private readonly problems = vscode.languages.createDiagnosticCollection("hermesd-proposal");
  private readonly struck = vscode.window.createTextEditorDecorationType({
    textDecoration: "line-through",
    opacity: "0.6",
  });
  readonly disposables: vscode.Disposable[];

  constructor(private readonly chat: Chat) {
    this.disposables = [
      this.problems,
      this.struck,
      vscode.workspace.registerTextDocumentContentProvider(SCHEME, this),
      vscode.languages.registerCodeLensProvider({ scheme: SCHEME }, this),
      vscode.window.onDidChangeVisibleTextEditors(() => this.strikeRejected()),
      vscode.window.onDidChangeTextEditorSelection(({ kind, textEditor }) => {
        const { Keyboard, Mouse } = vscode.TextEditorSelectionChangeKind;
        if (kind === Keyboard || kind === Mouse) this.editing = textEditor.document.uri.scheme !== SCHEME;
      }),
      chat.onChange(() => this.update()),
    ];
    this.closeStaleTabs();
  }

  provideTextDocumentContent(uri: vscode.Uri): string {
    const sheet = this.sheetOf(uri);
    return (isAfter(uri) ? sheet?.after : sheet?.before) ?? "";
  }

  provideCodeLenses({ uri }: vscode.TextDocument): vscode.CodeLens[] {
    const sheet = this.sheetOf(uri);
    if (!sheet || !isAfter(uri)) return [];
    if (!this.withLenses.has(sheet)) this.pause.restart(); // They may appear under the pointer.
    this.withLenses.add(sheet);
    return sheet.places.flatMap(({ hunk, range }) => {
      const lens = (title: string, command: string) =>
        new vscode.CodeLens(range, { title, command: `hermesd.${command}`, arguments: [uri, hunk.id] });
      const verdict = sheet.approval.verdict(hunk);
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
    return vscode.window.visibleTextEditors.some(({ document }) => this.sheetOf(document.uri)?.approval === approval);
  }

  /** Whether the command that is running counts as an answer. It cannot tell a held key or a double click itself. */
  admitsAnswer(): boolean {
    if (this.pause.admitsAnswer()) return true;
    vscode.window.setStatusBarMessage("hermesd: That came too soon to be an answer. Wait a moment.", 3000);
    return false;
  }

  async show(request: number, file: string, preserveFocus = false): Promise<void> {
    const sheet = this.sheets.find((s) => s.approval.id === request && s.path === file);
    if (!sheet) return;
    const next = sheet.places.find(({ hunk }) => !sheet.approval.verdict(hunk))?.range.start;
    // In the group where the user is typing, the diff would take the keyboard even so.
    const viewColumn = preserveFocus && this.editing ? vscode.ViewColumn.Beside : undefined;
    const options = { preserveFocus, viewColumn, preview: false, selection: next && new vscode.Range(next, next) };
    const title = `${path.basename(file)} (proposed)`;
    await vscode.commands.executeCommand("vscode.diff", uriOf(sheet, "before"), uriOf(sheet, "after"), title, options);
    this.pause.restart();
    this.closeStaleTabs();
  }

  /** With no hunk named, the one at or below the cursor. */
  async decideHunk(verdict: Verdict | undefined, uri?: vscode.Uri, id?: string, askWhy = false): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    const sheet = this.sheetOf(uri ?? editor?.document.uri);
    if (!sheet || !this.admitsAnswer()) return;
    const open = sheet.places.filter(({ hunk }) => !sheet.approval.verdict(hunk));
    const atCursor = open.find(({ range }) => range.end.line >= (editor?.selection.active.line ?? 0)) ?? open.at(-1);
    const hunk = id ?? atCursor?.hunk.id;
    const reason = askWhy ? await askReason() : "";
    if (!hunk || reason === undefined) return;
    sheet.approval.decide([hunk], verdict, { reason });
    if (verdict) await this.advance(sheet);
  }

  async decideFile(verdict: Verdict, uri?: vscode.Uri): Promise<void> {
    const sheet = this.sheetOf(uri ?? vscode.window.activeTextEditor?.document.uri);
    if (!sheet || !this.admitsAnswer()) return;
    const hunks = sheet.approval.undecided.filter((hunk) => hunk.path === sheet.path).map((hunk) => hunk.id);
    sheet.approval.decide(hunks, verdict);
    await this.advance(sheet);
  }

  private async advance({ approval, path }: Sheet): Promise<void> {
    const next = approval.undecided.find((hunk) => hunk.path === path) ?? approval.undecided[0];
    if (next) await this.show(approval.id, next.path);
  }

  private sheetOf(uri?: vscode.Uri): Sheet | undefined {
    const sides = ["before", "after"] as const;
    return this.sheets.find((sheet) => sides.some((side) => uriOf(sheet, side).toString() === uri?.toString()));
  }

  private update(): void {
    const { approvals } = this.chat;
    const drawn = approvals.map((a) => `${a.id}:${a.hunks.map((hunk) => a.verdict(hunk)).join()}`).join();
    if (drawn === this.drawn) return;
    this.drawn = drawn;
    this.pause.restart();
    const arrived = approvals.filter((approval) => !this.sheets.some((sheet) => sheet.approval === approval));
    this.sheets = this.sheets.filter((sheet) => approvals.includes(sheet.approval));
    for (const approval of arrived) {
      this.sheets.push(...approval.paths.map((file) => layOut(approval, file)));
      // The edit then lands in a document, where the editor's own undo can take it back. A new file has none.
      for (const file of approval.paths) vscode.workspace.openTextDocument(file).then(undefined, () => undefined);
      if (approval.paths[0] && vscode.workspace.getConfiguration("hermesd").get("openDiffs")) {
        void this.show(approval.id, approval.paths[0], true);
      }
    }
    this.problems.clear();
    for (const sheet of this.sheets) this.problems.set(uriOf(sheet, "after"), problemsOf(sheet));
    this.lensChanges.fire();
    this.strikeRejected();
    this.closeStaleTabs();
  }

  private strikeRejected(): void {
    for (const editor of vscode.window.visibleTextEditors) {
      const sheet = this.sheetOf(editor.document.uri);
      if (!sheet || !isAfter(editor.document.uri)) continue;
      const rejected = sheet.places.filter(({ hunk }) => hunk.newText && sheet.approval.verdict(hunk) === "rejected");
      editor.setDecorations(
        this.struck,
        rejected.map(({ range }) => range),
      );
    }
  }

  private closeStaleTabs(): void {
    const stale = vscode.window.tabGroups.all
      .flatMap((group) => group.tabs)
      .filter(({ input }) => {
        const uri = input instanceof vscode.TabInputTextDiff ? input.modified : undefined;
        return uri?.scheme === SCHEME && !this.sheetOf(uri);
      });
    if (stale.length) vscode.window.tabGroups.close(stale, true).then(undefined, () => undefined);
  }
}

export async function askReason(): Promise<string | undefined> {
  return vscode.window.showInputBox({ title: "Reject", prompt: "Tell hermesd why, or what to do instead" });
}

// A tab that a reload restores must not pass for a new proposal with the same number.
const RUN = Date.now().toString(36);

function uriOf(sheet: Sheet, side: "before" | "after"): vscode.Uri {
  const name = path.join("/", vscode.workspace.asRelativePath(sheet.path));
  const query = [RUN, sheet.approval.id, sheet.approval.paths.indexOf(sheet.path), side].join("-");
  return vscode.Uri.from({ scheme: SCHEME, path: name, query });
}

function isAfter(uri: vscode.Uri): boolean {
  return uri.query.endsWith("after");
}

function linesOf(text: string): string[] {
  return text.match(/[^\n]*\n|[^\n]+/g) ?? [];
}

/** The daemon sends only excerpts of a very large file. Then the sheet holds the hunks alone, each under its line. */
function layOut(approval: PendingApproval, file: string): Sheet {
  const hunks = approval.hunks.filter((hunk) => hunk.path === file);
  const diffs = approval.diffs.filter((diff) => diff.path === file);
  const base = linesOf(diffs[0]?.oldText ?? "");
  const fits = ({ oldStart, oldText }: Hunk) =>
    oldStart <= base.length + 1 &&
    base.slice(oldStart - 1, oldStart - 1 + linesOf(oldText).length).join("") === oldText;
  const whole = diffs.length === 1 && hunks.every(fits);
  const sheet: Sheet = { approval, path: file, before: "", after: "", whole, places: [] };
  let [oldLine, newLine] = [0, 0];
  for (const hunk of hunks) {
    const gap = whole ? base.slice(oldLine, hunk.oldStart - 1) : [`⋯ line ${hunk.oldStart}\n`];
    const [start, added] = [newLine + gap.length, linesOf(hunk.newText)];
    const range = new vscode.Range(start, 0, start + Math.max(added.length - 1, 0), added.at(-1)?.length ?? 0);
    sheet.places.push({ hunk, range });
    sheet.before += gap.join("") + hunk.oldText;
    sheet.after += gap.join("") + hunk.newText;
    [oldLine, newLine] = [hunk.oldStart - 1 + linesOf(hunk.oldText).length, start + added.length];
  }
  const rest = whole ? base.slice(oldLine).join("") : "";
  return { ...sheet, before: sheet.before + rest, after: sheet.after + rest };
}

/** Underlines what the daemon's note lists. The chat shows the note itself, whatever its form. */
function problemsOf({ approval, path: file, whole, after }: Sheet): vscode.Diagnostic[] {
  const notes = approval.notes.filter((note) => {
    const name = /^New problems in (.*):\n/.exec(note)?.[1];
    const named = approval.paths.filter((other) => other === name || other.endsWith(`/${name ?? ""}`));
    return whole && named.sort((a, b) => a.length - b.length)[0] === file;
  });
  const lines = linesOf(after);
  return [...notes.join("\n").matchAll(/^- line (\d+): (\w+): (.+)$/gm)].map(([, number, kind, message = ""]) => {
    const line = Number(number) - 1;
    const text = lines[line]?.trimEnd() ?? "";
    const range = new vscode.Range(line, text.length - text.trimStart().length, line, text.length);
    return new vscode.Diagnostic(range, message, vscode.DiagnosticSeverity[kind === "error" ? "Error" : "Warning"]);
  });
}
