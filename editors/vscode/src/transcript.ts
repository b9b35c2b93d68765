/** A session's updates, folded into the items that the chat shows. An item is replaced, never changed. */

import type * as acp from "@agentclientprotocol/sdk";
import type { Item } from "./shared";

export class Transcript {
  items: Item[] = [];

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
    if (last?.kind === kind) this.items[this.items.length - 1] = { kind, text: last.text + block.text };
    else this.add({ kind, text: block.text });
  }

  updateCall(update: acp.ToolCallUpdate): void {
    const index = this.items.findLastIndex(
      (item) => item.kind === "call" && item.call.toolCallId === update.toolCallId,
    );
    const item = this.items[index];
    if (item?.kind === "call") this.items[index] = { kind: "call", call: { ...item.call, ...update } };
    else this.add({ kind: "call", call: update });
  }
}
