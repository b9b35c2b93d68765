/** Tells a user who is not looking at the chat what it is doing: the status bar, and a message when it waits. */

import * as vscode from "vscode";
import type { Chat } from "./chat";
import type { Panel } from "./panel";
import type { Reviews } from "./review";

const LOOKS = {
  problem: ["$(warning) hermesd", "hermesd cannot start. Open the chat to see why."],
  waiting: ["$(bell-dot) hermesd: waiting for you", "Open the chat to answer"],
  connecting: ["$(sync~spin) hermesd", "Connecting"],
  running: ["$(loading~spin) hermesd", "Working"],
  idle: ["$(comment) hermesd", "Open the chat"],
} as const;

export function showStatus(chat: Chat, panel: Panel, reviews: Reviews): vscode.Disposable[] {
  const item = vscode.window.createStatusBarItem("hermesd", vscode.StatusBarAlignment.Right);
  item.name = "hermesd";
  item.command = "hermesd.openChat";
  let shown: string | undefined;
  const update = () => {
    const { status } = chat;
    if (status === shown) return;
    shown = status;
    [item.text, item.tooltip] = LOOKS[status];
    item.backgroundColor = status === "waiting" ? new vscode.ThemeColor("statusBarItem.warningBackground") : undefined;
    void vscode.commands.executeCommand("setContext", "hermesd.waiting", status === "waiting");
    void vscode.commands.executeCommand("setContext", "hermesd.running", ["running", "waiting"].includes(status));
    const inPlace = chat.approvals.some((approval) => reviews.fileOf(approval, reviews.awaitedFile() ?? ""));
    if (status === "waiting" && !panel.visible && !inPlace) {
      void vscode.window.showInformationMessage("hermesd is waiting for you.", "Show").then(async (show) => {
        if (show) await panel.compose();
      });
    }
  };
  update();
  item.show();
  return [item, chat.onChange(update)];
}
