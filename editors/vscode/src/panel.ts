/** The chat's webview: sends it the state, and carries out what the user does in it. */

import { randomUUID } from "node:crypto";
import * as path from "node:path";
import type { ContentBlock } from "@agentclientprotocol/sdk";
import * as vscode from "vscode";
import type { Changes } from "./changes";
import type { Chat } from "./chat";
import * as context from "./context";
import { report, runFix } from "./fixes";
import { findMentions, mentionedBlocks } from "./mentions";
import { pickSetting } from "./pickers";
import { PendingQuestion } from "./requests";
import type { Reviews } from "./review";
import type { Draft, FromWebview, Item, ToWebview } from "./shared";
import { keyboard } from "./tabs";
import type { Unsent } from "./unsent";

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
    private readonly changes: Changes,
    private readonly unsent: Unsent,
  ) {
    const redraw = () => (this.frame ??= setTimeout(() => this.draw(), FRAME_MS));
    const webviewOptions = { retainContextWhenHidden: true };
    this.disposables = [
      vscode.window.registerWebviewViewProvider("hermesd.chat", this, { webviewOptions }),
      vscode.window.onDidChangeActiveTextEditor(redraw),
      vscode.window.onDidChangeTextEditorSelection(redraw),
      changes.onDidChangeTreeData(redraw),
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
    this.post({ type: "compose", draft: { text: "", attachments }, focus: true });
  }

  private post(message: ToWebview): void {
    if (this.sent) void this.view?.webview.postMessage(message);
    else this.waiting.push(message);
  }

  private draw(): void {
    const { view, sent } = this;
    this.frame = undefined;
    if (!view || !sent) return;
    for (const blocks of this.chat.session?.takeUnheard() ?? []) this.giveBack(blocks);
    const { items, state, session } = this.chat;
    const changed = [...items.entries()].filter(([index, item]) => sent[index] !== item);
    this.sent = [...items];
    const [active, toReview] = [context.describeActive(), this.changes.files.length];
    this.post({ type: "state", state, active, toReview, count: items.length, changed });
    view.description = session?.title ?? "";
    view.badge = { value: state.requests.length, tooltip: state.requests.length ? "Waiting for you" : "" };
  }

  private async receive(message: FromWebview): Promise<unknown> {
    const { chat } = this;
    const request = "request" in message ? chat.session?.requests.find(({ id }) => id === message.request) : undefined;
    const approval = chat.approvals.find((other) => other === request);
    const file = "path" in message ? this.reviews.fileOf(approval, message.path) : undefined;
    switch (message.type) {
      case "ready":
        this.sent = [];
        this.giveBack((this.unsent.get("attachments") as ContentBlock[] | undefined) ?? []);
        this.draw();
        for (const waiting of this.waiting.splice(0)) this.post(waiting);
        break;
      case "send":
        return this.send(message.draft, message.withActive ? context.activeBlocks() : [], message.removed);
      case "focus":
        keyboard.inChat = message.on;
        break;
      case "attached":
        this.unsent.set("attachments", message.attachments.length ? message.attachments : undefined);
        break;
      case "changes":
        return this.changes.show();
      case "stop":
        return chat.session?.stop();
      case "sessions":
        return vscode.commands.executeCommand("hermesd.pickSession");
      case "fix":
        return runFix(message.fix);
      case "pick":
        return pickSetting(chat, message.setting);
      case "search":
        this.post({ type: "mentions", query: message.query, mentions: await findMentions(message.query) });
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
        return this.reviews.show(file);
      case "discard":
        this.reviews.discardTyping(file);
        break;
      case "remark":
        request?.setRemark(message.text);
        break;
      case "decide":
        if (message.hunk) approval?.decide([message.hunk], message.verdict);
        else if (file)
          this.reviews.decideTogether(
            file,
            file.sheet.hunks.map(({ id }) => id),
            message.verdict,
          );
        break;
      case "choose":
        approval?.choose(message.option);
        break;
      case "answer":
        if (request instanceof PendingQuestion) request.answer(message.choice, message.text);
    }
    return undefined;
  }

  /** A message that the daemon does not take goes back into the box. The chat says why. */
  private async send(draft: Draft, active: ContentBlock[], removed: ContentBlock[]): Promise<void> {
    const keyOf = (block: ContentBlock) => JSON.stringify(block);
    const mentioned = await mentionedBlocks(draft.text, this.chat.session?.cwd);
    const wanted = mentioned.filter((block) => !removed.map(keyOf).includes(keyOf(block)));
    const attachments = new Map([...draft.attachments, ...wanted, ...active].map((block) => [keyOf(block), block]));
    const text: ContentBlock[] = draft.text ? [{ type: "text", text: draft.text }] : [];
    const blocks = [...text, ...attachments.values()];
    await this.chat.send(blocks).catch(() => this.giveBack(blocks));
  }

  /** Puts a message back into the box, and leaves the keyboard where it is. */
  private giveBack(blocks: ContentBlock[]): void {
    const text = blocks.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
    const attachments = blocks.filter((block) => block.type !== "text");
    if (blocks.length) this.post({ type: "compose", draft: { text, attachments }, focus: false });
  }
}
