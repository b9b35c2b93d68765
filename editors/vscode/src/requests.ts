/** What the daemon waits on the user for: approvals, with their hunks, and questions. */

import type * as acp from "@agentclientprotocol/sdk";
import * as vscode from "vscode";
import type { Approval, Hunk, Question, Verdict } from "./shared";

let lastId = 0;

export class PendingApproval {
  readonly id = ++lastId;
  readonly hunks: Hunk[];
  readonly paths: string[];
  readonly diffs: acp.Diff[];
  readonly notes: string[];
  private readonly decisions = new Map<string, { verdict: Verdict; reason: string }>();

  constructor(
    private readonly request: acp.RequestPermissionRequest,
    private readonly respond: (response: acp.RequestPermissionResponse) => void,
    private readonly changed: () => void,
  ) {
    const content = request.toolCall.content ?? [];
    this.hunks = (request._meta?.hermesd as { hunks?: Hunk[] } | undefined)?.hunks ?? [];
    this.paths = [...new Set(this.hunks.map((hunk) => hunk.path))];
    this.diffs = content.filter((part) => part.type === "diff");
    this.notes = content.flatMap((p) => (p.type === "content" && p.content.type === "text" ? [p.content.text] : []));
  }

  get view(): Approval {
    const { toolCall, options } = this.request;
    return {
      kind: "approval",
      id: this.id,
      callId: toolCall.toolCallId,
      title: toolCall.title ?? "",
      isCommand: toolCall.kind === "execute",
      notes: this.notes,
      // That option is for editors with no review of their own.
      options: options.filter((option) => option.optionId !== "review-hunks"),
      files: this.paths.map((path) => ({
        path,
        name: vscode.workspace.asRelativePath(path),
        hunks: this.hunks.filter((hunk) => hunk.path === path).map((h) => ({ ...h, verdict: this.verdict(h) })),
      })),
    };
  }

  verdict(hunk: Hunk): Verdict | undefined {
    return this.decisions.get(hunk.id)?.verdict;
  }

  get undecided(): Hunk[] {
    return this.hunks.filter((hunk) => !this.decisions.has(hunk.id));
  }

  /**
   * No verdict takes a decision back. The answer goes out with the last decision.
   * The reason is about these hunks, and the remark about the whole proposal.
   */
  decide(ids: string[], verdict?: Verdict, { reason = "", remark = "" } = {}): void {
    for (const id of ids) {
      if (verdict) this.decisions.set(id, { verdict, reason });
      else this.decisions.delete(id);
    }
    if (this.undecided.length) this.changed();
    else this.chooseKind(this.hunks.some((hunk) => this.verdict(hunk) === "accepted") ? "allow" : "reject", remark);
  }

  /** The plain option of that kind, and never one that lasts. */
  chooseKind(kind: "allow" | "reject", reason = ""): void {
    const option = this.option(kind);
    if (option) this.choose(option, reason);
  }

  /** The option settles the hunks that have no decision of their own. */
  choose(optionId: string, reason = ""): void {
    const allows = this.request.options.some((o) => o.optionId === optionId && o.kind.startsWith("allow"));
    const accepted = this.hunks.filter((h) => (this.verdict(h) ? this.verdict(h) === "accepted" : allows));
    const reasons = this.hunks.flatMap((hunk) => {
      const why = this.decisions.get(hunk.id)?.reason;
      return why ? [`${vscode.workspace.asRelativePath(hunk.path)} line ${hunk.oldStart}: ${why}`] : [];
    });
    const feedback = [...reasons, reason.trim()].filter(Boolean).join("\n");
    this.respond({
      outcome: { outcome: "selected", optionId: (accepted.length && !allows && this.option("allow")) || optionId },
      _meta: { hermesd: { feedback, acceptedHunks: this.hunks.length ? accepted.map((hunk) => hunk.id) : undefined } },
    });
  }

  private option(kind: "allow" | "reject"): string | undefined {
    return this.request.options.find((option) => option.kind === `${kind}_once`)?.optionId;
  }
}

export class PendingQuestion {
  readonly id = ++lastId;
  readonly view: Question;

  constructor(
    request: acp.CreateElicitationRequest,
    private readonly respond: (response: acp.CreateElicitationResponse) => void,
  ) {
    const form = request as {
      toolCallId?: string;
      requestedSchema?: { properties?: { answer?: { enum?: string[] } } };
    };
    const choices = form.requestedSchema?.properties?.answer?.enum ?? [];
    this.view = { kind: "question", id: this.id, callId: form.toolCallId, text: request.message, choices };
  }

  answer(choice: string | undefined, text: string): void {
    const content = this.view.choices.length ? { answer: choice, other: text } : { answer: text };
    this.respond(choice || text ? { action: "accept", content } : { action: "decline" });
  }
}

export type Pending = PendingApproval | PendingQuestion;
