/** The chat's webview: sends it the state, and carries out what the user does in it. */

import { randomUUID } from "node:crypto";
import * as path from "node:path";
import type { ContentBlock } from "@agentclientprotocol/sdk";
import * as vscode from "vscode";
import type { Chat } from "./chat";
import * as context from "./context";
import { report, runFix } from "./fixes";
import { pickSetting } from "./pickers";
import { PendingQuestion } from "./requests";
import type { Reviews } from "./review";
import type { Draft, FromWebview, Item, ToWebview } from "./shared";

const FRAME_MS = 40;

export class Panel implements vscode.WebviewViewProvider {
  private view?: vscode.WebviewView;
  /** The items that the webview has. Undefined until it listens. */
  private sent?: Item[];
  private waiting: ToWebview[] = [];
  private frame?: NodeJS.Timeout;
  readonly disposables: vscode.Disposable[];

  constructor(
    private readonly dist: vscode.Uri,
    private readonly chat: Chat,
    private readonly reviews: Reviews,
  ) {
    const redraw = () => (this.frame ??= setTimeout(() => this.draw(), FRAME_MS));
    const webviewOptions = { retainContextWhenHidden: true };
    this.disposables = [
      vscode.window.registerWebviewViewProvider("hermesd.chat", this, { webviewOptions }),
      vscode.window.onDidChangeActiveTextEditor(redraw),
      vscode.window.onDidChangeTextEditorSelection(redraw),
      chat.onChange(redraw),
    ];
  }

  get visible(): boolean {
    return this.view?.visible ?? false;
  }

  resolveWebviewView(view: vscode.WebviewView): void {
    const { webview } = (this.view = view);
    const nonce = randomUUID();
    const address = (name: string) => webview.asWebviewUri(vscode.Uri.joinPath(this.dist, name)).toString();
    const policy = [
      "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:",
      `script-src 'nonce-${nonce}'; style-src ${webview.cspSource}; font-src ${webview.cspSource}`,
    ];
    webview.options = { enableScripts: true, enableForms: false, localResourceRoots: [this.dist] };
    webview.html = `<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy" content="${policy.join("; ")}">
      <link rel="stylesheet" href="${address("chat.css")}"></head>
      <body><script nonce="${nonce}" src="${address("chat.js")}"></script></body></html>`;
    webview.onDidReceiveMessage((message: FromWebview) => this.receive(message).catch(report));
    view.onDidDispose(() => (this.view = this.sent = undefined));
  }

  /** Puts the cursor in the message box, with these attached. */
  async compose(attachments: ContentBlock[] = []): Promise<void> {
    await vscode.commands.executeCommand("hermesd.chat.focus");
    this.post({ type: "compose", draft: { text: "", attachments } });
  }

  private post(message: ToWebview): void {
    if (this.sent) void this.view?.webview.postMessage(message);
    else this.waiting.push(message);
  }

  private draw(): void {
    const { view, sent } = this;
    this.frame = undefined;
    if (!view || !sent) return;
    const { items, state, session } = this.chat;
    const changed = [...items.entries()].filter(([index, item]) => sent[index] !== item);
    this.sent = [...items];
    this.post({ type: "state", state, active: context.describeActive(), count: items.length, changed });
    view.description = session?.title ?? "";
    view.badge = { value: state.requests.length, tooltip: state.requests.length ? "Waiting for you" : "" };
  }

  private async receive(message: FromWebview): Promise<unknown> {
    const { chat } = this;
    const approval = "request" in message ? chat.approvals.find(({ id }) => id === message.request) : undefined;
    this.reviews.editing &&= message.type === "ready";
    switch (message.type) {
      case "ready":
        this.sent = [];
        this.draw();
        for (const waiting of this.waiting.splice(0)) this.post(waiting);
        break;
      case "send":
        return this.send(message.draft, message.withActive ? context.activeBlocks() : []);
      case "stop":
        return chat.session?.stop();
      case "sessions":
        return vscode.commands.executeCommand("hermesd.pickSession");
      case "fix":
        return runFix(message.fix);
      case "pick":
        return pickSetting(chat, message.setting);
      case "search":
        this.post({ type: "mentions", query: message.query, mentions: await context.findMentions(message.query) });
        break;
      case "mention": {
        const { target } = message;
        return this.compose(
          target === "problems" ? context.problemBlocks() : context.fileBlocks(vscode.Uri.parse(target)),
        );
      }
      case "open": {
        const line = Math.max((message.line ?? 1) - 1, 0);
        const uri = vscode.Uri.file(path.resolve(chat.session?.cwd ?? "/", message.path));
        return vscode.window.showTextDocument(uri, { selection: new vscode.Range(line, 0, line, 0) });
      }
      case "diff":
        return this.reviews.show(message.request, message.path);
      case "decide":
        approval?.decide(message.hunks, message.verdict, { remark: message.remark });
        break;
      case "choose":
        approval?.choose(message.option, message.reason);
        break;
      case "answer": {
        const question = chat.session?.requests.find(({ id }) => id === message.request);
        if (question instanceof PendingQuestion) question.answer(message.choice, message.text);
      }
    }
    return undefined;
  }

  /** A message that the daemon does not take goes back into the box. The chat says why. */
  private async send(draft: Draft, active: ContentBlock[]): Promise<void> {
    const known = new Set(draft.attachments.map((block) => JSON.stringify(block)));
    const attachments = [...draft.attachments, ...active.filter((block) => !known.has(JSON.stringify(block)))];
    const text: ContentBlock[] = draft.text ? [{ type: "text", text: draft.text }] : [];
    await this.chat.send([...text, ...attachments]).catch(() => {
      this.post({ type: "compose", draft: { text: draft.text, attachments } });
    });
  }
}
