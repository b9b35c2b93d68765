/** A session's updates, folded into the items that the chat shows. An item is replaced, never changed. */

import type * as acp from "@agentclientprotocol/sdk";
import type { Item } from "./shared";

export class Transcript {
  items: Item[] = [];
  /** How many calls have changed files. */
  edits = 0;
  private closed?: Item;

  add(item: Item): void {
    this.items.push(item);
  }

  remove(item: Item): void {
    this.items = this.items.filter((other) => other !== item);
  }

  /** A message arrives a block at a time, its text first. */
  addUserBlock(block: acp.ContentBlock): void {
    const last = this.items.at(-1);
    if (last?.kind === "user" && block.type !== "text") {
      this.items[this.items.length - 1] = { kind: "user", blocks: [...last.blocks, block] };
    } else {
      this.add({ kind: "user", blocks: [block] });
    }
  }

  stream(kind: "answer" | "thought", block: acp.ContentBlock): void {
    if (block.type !== "text") return;
    const last = this.items.at(-1);
    if (last?.kind === kind && last !== this.closed)
      this.items[this.items.length - 1] = { kind, text: last.text + block.text };
    else this.add({ kind, text: block.text });
  }

  /** Makes the next text a message of its own, even if no prompt comes between. */
  endTurn(): void {
    this.closed = this.items.at(-1);
  }

  call(id: string): acp.ToolCallUpdate | undefined {
    const item = this.items[this.indexOf(id)];
    return item?.kind === "call" ? item.call : undefined;
  }

  updateCall(update: acp.ToolCallUpdate): void {
    if (update.status === "completed" && update.content?.some(({ type }) => type === "diff")) this.edits++;
    const index = this.indexOf(update.toolCallId);
    const item = this.items[index];
    if (item?.kind === "call") this.items[index] = { kind: "call", call: { ...item.call, ...update } };
    else this.add({ kind: "call", call: update });
  }

  private indexOf(callId: string): number {
    return this.items.findLastIndex((item) => item.kind === "call" && item.call.toolCallId === callId);
  }
}
