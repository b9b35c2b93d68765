/** Wires the parts together and registers the commands. The extension displays and forwards; the daemon decides. */

import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import { Chat } from "./chat";
import { activeBlocks, fileBlocks, problemBlocks } from "./context";
import { report } from "./fixes";
import { type Change, Learned } from "./learned";
import { Panel } from "./panel";
import { pickSession, pickSetting } from "./pickers";
import { Program, runSetup } from "./program";
import type { PendingApproval } from "./requests";
import { askReason, Reviews } from "./review";
import { showStatus } from "./status";

let running: Chat | undefined;

export function activate({ subscriptions, workspaceState, extensionUri }: vscode.ExtensionContext): void {
  // The id outlives a reload, so that a turn that was started before it still finds this window's documents.
  const editorId = workspaceState.get("editorId", `vscode-${randomUUID()}`);
  void workspaceState.update("editorId", editorId);
  const log = vscode.window.createOutputChannel("hermesd", { log: true });
  const chat = (running = new Chat(new Program(editorId, log), workspaceState));
  const reviews = new Reviews(chat);
  const panel = new Panel(vscode.Uri.joinPath(extensionUri, "dist"), chat, reviews);
  const learned = new Learned(chat);

  /** The approval that a key or a command may answer. One that is out of sight is shown instead. */
  async function answerable(): Promise<PendingApproval | undefined> {
    const [approval] = chat.approvals;
    if (!approval || !reviews.admitsAnswer()) return undefined;
    if (panel.visible || reviews.shows(approval)) return approval;
    await panel.compose();
    return undefined;
  }

  const commands: Record<string, (...parameters: never[]) => unknown> = {
    openChat: () => panel.compose(),
    newSession: () => Promise.all([chat.open(), panel.compose()]),
    pickSession: async () => {
      const place = await pickSession(chat);
      if (place) await Promise.all([chat.open(place), panel.compose()]);
    },
    stop: () => chat.session?.stop(),
    pickModel: () => pickSetting(chat, "model"),
    pickMode: () => pickSetting(chat, "mode"),
    addSelection: () => panel.compose(activeBlocks(vscode.window.activeTextEditor)),
    addFile: (uri?: vscode.Uri, all?: vscode.Uri[]) => panel.compose((all ?? [uri]).flatMap((one) => fileBlocks(one))),
    addProblems: () => panel.compose(problemBlocks()),
    allow: async () => (await answerable())?.chooseKind("allow"),
    deny: async () => {
      const approval = await answerable();
      const reason = approval && (await askReason());
      if (reason !== undefined) approval?.chooseKind("reject", reason);
    },
    acceptFile: (uri?: vscode.Uri) => reviews.decideFile("accepted", uri),
    rejectFile: (uri?: vscode.Uri) => reviews.decideFile("rejected", uri),
    acceptHunk: (uri?: vscode.Uri, id?: string) => reviews.decideHunk("accepted", uri, id),
    rejectHunk: (uri?: vscode.Uri, id?: string) => reviews.decideHunk("rejected", uri, id),
    rejectHunkWithReason: (uri?: vscode.Uri, id?: string) => reviews.decideHunk("rejected", uri, id, true),
    reopenHunk: (uri: vscode.Uri, id: string) => reviews.decideHunk(undefined, uri, id),
    showLearned: () => vscode.commands.executeCommand("hermesd.learned.focus"),
    revertLearned: (change: Change) => learned.settle("revert", change),
    acceptLearned: (change: Change) => learned.settle("accept", change),
    openLearned: (change: Change) => vscode.window.showTextDocument(vscode.Uri.file(change.path)),
    setup: () => runSetup().then(() => chat.reconnect()),
    reconnect: () => chat.reconnect(),
    showLog: () => log.show(),
  };
  for (const [name, run] of Object.entries(commands)) {
    const guarded = async (...parameters: never[]) => {
      try {
        await run(...parameters);
      } catch (error) {
        void report(error);
      }
    };
    subscriptions.push(vscode.commands.registerCommand(`hermesd.${name}`, guarded));
  }

  subscriptions.push(
    log,
    ...reviews.disposables,
    ...panel.disposables,
    ...learned.disposables,
    ...showStatus(chat, panel),
    vscode.workspace.onDidGrantWorkspaceTrust(() => chat.reconnect()),
    vscode.workspace.onDidChangeWorkspaceFolders(() => chat.reconnect()),
    vscode.workspace.onDidChangeConfiguration(async (change) => {
      if (change.affectsConfiguration("hermesd.path")) await chat.reconnect();
    }),
  );
  // A failure here shows in the status bar and the chat, with no pop-up.
  chat.ready().catch(() => undefined);
}

export async function deactivate(): Promise<void> {
  await running?.dispose();
}
