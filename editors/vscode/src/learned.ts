/** The view of what the agent has learned, where each change can be read and taken back. */

import * as vscode from "vscode";
import type { Chat } from "./chat";
import { when } from "./pickers";
import { messageOf } from "./program";

export interface Change {
  id: number;
  at: string;
  kind: "memory" | "user" | "skill";
  scope: "project" | "global";
  summary: string;
  path: string;
  diff: string;
  source: string;
  state: "applied" | "suggested" | "reverted";
}

const SCHEME = "hermesd-learned";
const ICONS = { memory: "note", user: "person", skill: "book", suggested: "lightbulb", reverted: "circle-slash" };

export class Learned implements vscode.TreeDataProvider<Change> {
  private changes: Change[] = [];
  private readonly refreshes = new vscode.EventEmitter<undefined>();
  readonly onDidChangeTreeData = this.refreshes.event;
  private readonly view = vscode.window.createTreeView("hermesd.learned", { treeDataProvider: this });
  readonly disposables: vscode.Disposable[];

  constructor(private readonly chat: Chat) {
    let seen: unknown[] = [];
    this.disposables = [
      this.view,
      this.view.onDidChangeVisibility(() => this.refreshes.fire(undefined)),
      vscode.workspace.registerTextDocumentContentProvider(SCHEME, {
        provideTextDocumentContent: (uri) => this.changes.find(({ id }) => String(id) === uri.query)?.diff,
      }),
      // Each thing learned comes with a notice, and a slash command may have taken one back.
      chat.onChange(() => {
        const last = chat.items.at(-1);
        const now = [chat.session, chat.session?.running, last?.kind === "notice" && last];
        if (now.some((value, index) => value !== seen[index])) this.refreshes.fire(undefined);
        seen = now;
      }),
    ];
  }

  async getChildren(): Promise<Change[]> {
    const { session } = this.chat;
    try {
      if (!session?.connected) throw new Error("Not connected. The chat says why.");
      const reply = await session.agent.request<{ changes: Change[] }>("_hermesd/learned", { cwd: session.cwd });
      this.view.message = reply.changes.length ? "" : "Nothing yet. Corrections and preferences will appear here.";
      return (this.changes = reply.changes);
    } catch (error) {
      this.view.message = messageOf(error);
      return [];
    }
  }

  getTreeItem({ id, at, kind, scope, summary, source, state }: Change): vscode.TreeItem {
    const diff = vscode.Uri.from({ scheme: SCHEME, path: `/learned-${id}.diff`, query: String(id) });
    return {
      id: String(id),
      label: summary,
      description: `${state === "applied" ? "" : `${state} · `}${scope}`,
      tooltip: `${summary}\n\n${kind}, ${scope}, ${state}\n${when(at)}\nSource: ${source}`,
      iconPath: new vscode.ThemeIcon(ICONS[state === "applied" ? kind : state]),
      contextValue: state,
      command: { command: "vscode.open", title: "Show the Change", arguments: [diff] },
    };
  }

  async settle(verb: "revert" | "accept", { id }: Change): Promise<void> {
    await (await this.chat.ready()).agent.request(`_hermesd/${verb}`, { id });
    this.refreshes.fire(undefined);
  }
}
