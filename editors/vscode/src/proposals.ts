/** Gives each proposed file two documents of its own, so that a review never touches the user's file. */

import * as path from "node:path";
import * as vscode from "vscode";
import type { Chat } from "./chat";
import { unlinked } from "./fixes";
import type { PendingApproval } from "./requests";
import type { Sheet, Typing } from "./sheet";
import { closeTabs, resourceOf, tabs } from "./tabs";
import type { Unsent } from "./unsent";

export const SCHEME = "hermesd-proposal";

// A tab that a reload restores must not pass for a new proposal with the same number.
const RUN = Date.now().toString(36);
let lastNumber = 0;

/** One proposed file. It outlives its request while the daemon restarts, so that the user can go on typing. */
export interface Proposed {
  readonly sheet: Sheet;
  readonly before: vscode.Uri;
  readonly after: vscode.Uri;
  readonly sessionId: string;
  readonly key: string;
  approval: PendingApproval;
  /** The text that the editor has, or has been told to take. */
  shown: string;
  /** The text that the editor has just read. A change to that text is a reload, and not typing. */
  served?: string;
  version: number;
}

export class Proposals implements vscode.FileSystemProvider {
  files: Proposed[] = [];
  /** Whether the last proposal to go was answered in this window. */
  private answered = false;
  private readonly seen = new WeakSet<PendingApproval>();
  private readonly fileChanges = new vscode.EventEmitter<vscode.FileChangeEvent[]>();
  readonly onDidChangeFile = this.fileChanges.event;
  readonly disposables: vscode.Disposable[];

  constructor(
    private readonly chat: Chat,
    private readonly unsent: Unsent,
  ) {
    this.disposables = [
      vscode.workspace.registerFileSystemProvider(SCHEME, this, { isCaseSensitive: true }),
      vscode.workspace.onDidChangeTextDocument((change) => this.typed(change)),
      vscode.window.tabGroups.onDidChangeTabs(() => void this.closeStaleTabs()),
    ];
    void this.closeStaleTabs();
  }

  at(uri?: vscode.Uri): Proposed | undefined {
    if (uri?.scheme !== SCHEME) return undefined;
    return this.files.find(({ before, after }) => [before.query, after.query].includes(uri.query));
  }

  /** Follows the chat's requests. Returns the first file of each proposal that has no documents yet. */
  update(): Proposed[] {
    const arrived = this.chat.approvals.filter((approval) => !this.seen.has(approval));
    const fresh = arrived.flatMap((approval) => this.add(approval).slice(0, 1));
    const ended = this.files.filter((file) => !this.waits(file));
    this.files = this.files.filter((file) => !ended.includes(file));
    for (const { sheet, key, approval, sessionId } of ended) {
      if (sessionId !== this.chat.session?.id) continue; // It waits for the user to come back to that session.
      this.unsent.set(key);
      if (sheet.typing && approval.sentTexts?.[sheet.path] === undefined) void offerText(sheet.path, sheet.text);
    }
    for (const file of this.files) this.push(file);
    if (ended.length + fresh.length) {
      this.answered = ended.some(({ approval }) => approval.sentTexts);
      void this.closeStaleTabs();
    }
    return fresh;
  }

  /** If the user did not ask for exactly this, they are offered their text. */
  discardTyping({ sheet }: Proposed, offer: boolean): void {
    if (offer && sheet.typing) void offerText(sheet.path, sheet.text);
    sheet.discardTyping();
    this.chat.changed();
  }

  stat(uri: vscode.Uri): vscode.FileStat {
    const file = this.at(uri);
    const locked = file && !(file.sheet.editable && isAfter(uri));
    const permissions = locked ? vscode.FilePermission.Readonly : undefined;
    const [mtime, size] = [(isAfter(uri) && file?.version) || 0, file?.sheet.saved.length ?? 0];
    return { type: vscode.FileType.File, ctime: 0, mtime, size, permissions };
  }

  readFile(uri: vscode.Uri): Uint8Array {
    const file = this.at(uri);
    const text = file && (isAfter(uri) ? (file.served = file.sheet.saved) : file.sheet.before);
    // A byte order mark makes the editor read UTF-8, whatever the settings say. It is no part of the document.
    return Buffer.from(`\ufeff${text ?? ""}`);
  }

  /** The sheet has the text already, and nothing is written before the answer. */
  writeFile(uri: vscode.Uri): void {
    const sheet = this.at(uri)?.sheet;
    if (sheet) sheet.saved = sheet.text;
  }

  watch = () => new vscode.Disposable(() => undefined);
  readDirectory = () => [];
  createDirectory = refuse;
  delete = refuse;
  rename = refuse;

  /** Returns the files that got new documents. One that is asked about again, unchanged, keeps those that it has. */
  private add(approval: PendingApproval): Proposed[] {
    const sessionId = this.chat.session?.id ?? "";
    const added: Proposed[] = [];
    this.seen.add(approval);
    approval.sheets = approval.sheets.map((sheet) => {
      const key = `typing ${sessionId} ${approval.callId} ${sheet.path}`;
      const earlier = this.files.find((file) => file.key === key);
      if (earlier?.sheet.isSame(sheet)) {
        earlier.approval = approval;
        return earlier.sheet;
      }
      const typing = (earlier?.sheet.typing ?? this.unsent.get(key)) as Typing | undefined;
      if (typing && !sheet.restore(typing)) {
        this.unsent.set(key);
        void offerText(sheet.path, typing.text, "no longer fit the proposal");
      }
      const name = path.join("/", vscode.workspace.asRelativePath(sheet.path));
      const query = `${RUN}-${++lastNumber}`;
      const uri = (side: string) => vscode.Uri.from({ scheme: SCHEME, path: name, query: `${query}-${side}` });
      const documents = { before: uri("before"), after: uri("after"), shown: sheet.text, version: 0 };
      const file = { sheet, sessionId, key, approval, ...documents };
      this.files = [...this.files.filter((other) => other !== earlier), file];
      added.push(file);
      return sheet;
    });
    approval.updateSheets();
    return added;
  }

  /** Whether the file's request is open, or went with the daemon and will be asked again. */
  private waits({ approval, sessionId, sheet }: Proposed): boolean {
    const { session, approvals } = this.chat;
    if (approvals.includes(approval)) return true;
    if (approval.sentTexts || session?.id !== sessionId) return false;
    if (approvals.some((other) => other.callId === approval.callId && !other.sheets.includes(sheet))) return false;
    const call = session.transcript.call(approval.callId);
    return call ? call.status === "pending" : !session.connected || session.running;
  }

  private typed({ document, contentChanges }: vscode.TextDocumentChangeEvent): void {
    const file = this.at(document.uri);
    if (!file?.sheet.editable || !isAfter(document.uri) || !contentChanges.length) return;
    const { sheet, approval, served } = file;
    const text = document.getText().replaceAll("\r\n", "\n");
    file.served = undefined;
    const undone = sheet.type((file.shown = text === served ? sheet.saved : text)).map((hunk) => hunk.id);
    if (undone.length) approval.decide(undone);
    this.unsent.set(file.key, sheet.typing);
    this.chat.changed();
  }

  /** Gives the editor a text that a decision has changed. */
  private push(file: Proposed): void {
    const { sheet, after } = file;
    if (file.shown === sheet.text) return;
    const document = vscode.workspace.textDocuments.find(({ uri }) => uri.toString() === after.toString());
    file.shown = sheet.text;
    this.unsent.set(file.key, sheet.typing);
    if (document?.isDirty) {
      const edit = new vscode.WorkspaceEdit();
      edit.replace(after, new vscode.Range(0, 0, document.lineCount, 0), sheet.text);
      void vscode.workspace.applyEdit(edit);
    } else {
      sheet.saved = sheet.text;
      file.version++;
      this.fileChanges.fire([{ type: vscode.FileChangeType.Changed, uri: after }]);
    }
  }

  private async closeStaleTabs(): Promise<void> {
    const isStale = (uri?: vscode.Uri) => uri?.scheme === SCHEME && !this.at(uri);
    // Else the editor would ask whether to save them.
    for (const uri of tabs().flatMap((tab) => (tab.isDirty && resourceOf(tab)) || [])) {
      if (isStale(uri)) await (await vscode.workspace.openTextDocument(uri)).save();
    }
    closeTabs((tab) => isStale(resourceOf(tab)), this.answered);
  }
}

export function isAfter(uri: vscode.Uri): boolean {
  return uri.query.endsWith("after");
}

function refuse(uri: vscode.Uri): never {
  throw vscode.FileSystemError.NoPermissions(uri);
}

async function offerText(file: string, content: string, why = "were not written"): Promise<void> {
  const message = unlinked(`hermesd: Your changes to the proposed ${path.basename(file)} ${why}.`);
  if (!(await vscode.window.showWarningMessage(message, "Open my version"))) return;
  await vscode.window.showTextDocument(await vscode.workspace.openTextDocument({ content }));
}
