/** The inline edit: an instruction about the selected lines, whose result is reviewed in the file's place. */

import * as vscode from "vscode";
import type { Changes } from "./changes";
import type { Chat } from "./chat";
import { activeBlocks, describeLines, fileBlocks } from "./context";
import { report, unlinked } from "./fixes";
import { askText, keepText } from "./input";
import { mentionedBlocks } from "./mentions";
import type { Panel } from "./panel";
import { Obstacle } from "./program";
import type { Reviews } from "./review";
import type { Unsent } from "./unsent";

const MAX_ANSWER_CHARS = 600;

export class Inline {
  private readonly tint = vscode.window.createTextEditorDecorationType({
    isWholeLine: true,
    backgroundColor: new vscode.ThemeColor("editor.rangeHighlightBackground"),
  });
  private readonly label = vscode.window.createTextEditorDecorationType({
    after: {
      contentText: "hermesd is working…",
      margin: "0 0 0 3em",
      color: new vscode.ThemeColor("editorCodeLens.foreground"),
    },
  });
  private tasks = 0;
  readonly disposables = [this.tint, this.label];

  constructor(
    private readonly chat: Chat,
    private readonly panel: Panel,
    private readonly reviews: Reviews,
    private readonly changes: Changes,
    private readonly unsent: Unsent,
  ) {}

  /** With nothing selected, it is about the cursor's line. */
  async edit(): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    if (editor?.document.uri.scheme !== "file") throw new Error("An inline edit needs a file. Open or save one first.");
    const { document, selection } = editor;
    const range = selection.isEmpty ? document.lineAt(selection.active).range : selection;
    const place = `${vscode.workspace.asRelativePath(document.uri)}, ${describeLines(range)}`;
    const attachments = [...activeBlocks(editor, range), ...fileBlocks(document.uri)];
    await this.chat.ready();
    const instruction = await askText(this.unsent, document.fileName, `Edit ${place}`, "Say what to change");
    if (!instruction) return;
    const blocks = [...attachments, ...(await mentionedBlocks(instruction, this.chat.session?.cwd))];

    // The review takes the file's place only while the user has left the cursor alone.
    let [moved, proposed] = [false, false];
    const waiting = () => !moved && vscode.window.activeTextEditor?.document === document;
    const [{ version }, task] = [document, ++this.tasks];
    const watchers = [
      vscode.window.onDidChangeTextEditorSelection(({ textEditor, kind }) => {
        // An edit that lands can move it too.
        moved ||= textEditor.document === document && (kind !== undefined || document.version === version);
      }),
      this.chat.onChange(() => (proposed ||= this.chat.approvals.some(({ hunks }) => hunks.length > 0))),
    ];
    this.reviews.awaitedFile = () => (waiting() && document.version === version ? document.fileName : undefined);
    try {
      await this.marking(
        editor,
        range,
        this.chat.send([{ type: "text", text: `Edit ${place}: ${instruction}` }, ...blocks]),
      );
      while (await this.mendFailure()) await this.turnEnded();
      const changed = !proposed && document.version !== version;
      if (changed && (await this.changes.showFile(document.fileName, waiting() ? "here" : "unasked"))) return;
      if (!proposed) void this.tellAnswer();
    } catch (error) {
      keepText(this.unsent, document.fileName, instruction);
      throw error;
    } finally {
      if (task === this.tasks) this.reviews.awaitedFile = () => undefined;
      for (const watcher of watchers) watcher.dispose();
    }
  }

  /** Marks the lines until the turn has ended. */
  private async marking(editor: vscode.TextEditor, range: vscode.Range, sending: Promise<void>): Promise<void> {
    editor.setDecorations(this.tint, [new vscode.Range(range.start, lastLineOf(editor.document, range).end)]);
    editor.setDecorations(this.label, [editor.document.lineAt(range.start).range]);
    try {
      await sending;
      await this.turnEnded();
    } finally {
      for (const decoration of this.disposables) editor.setDecorations(decoration, []);
    }
  }

  /** A message that joined a running turn, or a turn that outlived the daemon, ends after its request does. */
  private async turnEnded(): Promise<void> {
    const isOver = () => ["idle", "problem"].includes(this.chat.status);
    if (isOver()) return;
    await new Promise<void>((resolve) => {
      const listener = this.chat.onChange(() => {
        if (!isOver()) return;
        listener.dispose();
        resolve();
      });
    });
  }

  /** Shows a failed turn to a user who cannot see the chat. Resolves to whether they tried a fix. */
  private async mendFailure(): Promise<boolean> {
    const [last, { failure }] = [this.chat.items.at(-1), this.chat.state];
    return !this.panel.visible && last?.kind === "notice" && !!failure && report(new Obstacle(last.text, failure));
  }

  /** Shows them an answer that came instead of an edit. */
  private async tellAnswer(): Promise<void> {
    const last = this.chat.items.findLast(({ kind }) => kind !== "notice");
    if (this.panel.visible || last?.kind !== "answer") return;
    const text = last.text.length > MAX_ANSWER_CHARS ? `${last.text.slice(0, MAX_ANSWER_CHARS)}…` : last.text;
    if (await vscode.window.showInformationMessage(unlinked(text), "Open the chat")) await this.panel.compose();
  }
}

function lastLineOf(document: vscode.TextDocument, { start, end }: vscode.Range): vscode.Range {
  return document.lineAt(end.character === 0 && end.line > start.line ? end.line - 1 : end.line).range;
}
