/** Opens and closes the tabs of our diffs, without ever taking the keyboard from someone who is typing. */

import * as vscode from "vscode";

export interface DiffTab {
  before: vscode.Uri;
  after: vscode.Uri;
  title: string;
  /** The line to put the cursor on, counted from 0. */
  line?: number;
}

export function tabs(): vscode.Tab[] {
  return vscode.window.tabGroups.all.flatMap((group) => group.tabs);
}

/** A text tab's document, or the right side of a diff. */
export function resourceOf({ input }: vscode.Tab): vscode.Uri | undefined {
  if (input instanceof vscode.TabInputTextDiff) return input.modified;
  return input instanceof vscode.TabInputText ? input.uri : undefined;
}

/** The left side of a diff. */
export function originalOf(tab?: vscode.Tab): vscode.Uri | undefined {
  return tab?.input instanceof vscode.TabInputTextDiff ? tab.input.original : undefined;
}

/**
 * "unasked" opens it beside the active editor, since no API tells whether the user is about to type there.
 * "here" covers the active editor, and "asked" joins the other diffs of its kind. Both take the keyboard.
 */
export async function openDiff({ before, after, title, line }: DiffTab, how: "unasked" | "asked" | "here") {
  const beside = how === "unasked" && vscode.window.tabGroups.activeTabGroup.activeTab;
  const sibling = how === "asked" ? tabs().find((tab) => originalOf(tab)?.scheme === before.scheme) : undefined;
  await vscode.commands.executeCommand("vscode.diff", before, after, title, {
    viewColumn: beside ? vscode.ViewColumn.Beside : sibling?.group.viewColumn,
    preserveFocus: how === "unasked",
    preview: false,
    selection: line === undefined ? undefined : new vscode.Range(line, 0, line, 0),
  });
}

const closing = new WeakSet<vscode.Tab>();

/** The chat says when it has the keyboard, which no API tells. */
export const keyboard = { inChat: false };

/** Leaves a tab with unsaved text open. After the user's own answer, the keyboard goes on to the editor behind. */
export function closeTabs(isDone: (tab: vscode.Tab) => boolean, answered: boolean): void {
  const done = tabs().filter((tab) => !tab.isDirty && !closing.has(tab) && isDone(tab));
  const handOver = answered && !keyboard.inChat && done.some((tab) => tab.isActive && tab.group.isActive);
  for (const tab of done) closing.add(tab);
  if (done.length) vscode.window.tabGroups.close(done, !handOver).then(undefined, () => undefined);
}
