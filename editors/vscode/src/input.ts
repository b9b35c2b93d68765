/** Asks for a line of text. What was typed is offered again if a reload or another box cuts it short. */

import * as vscode from "vscode";
import type { Unsent } from "./unsent";

/** Resolves to undefined if the user dismisses the box. `subject` names what the text is about. */
export async function askText(unsent: Unsent, subject: string, title: string, prompt: string, value = "") {
  const text = await vscode.window.showInputBox({
    title,
    prompt,
    value: (unsent.get(`input ${subject}`) as string | undefined) ?? value,
    ignoreFocusOut: true,
    validateInput: (typed) => {
      keepText(unsent, subject, typed);
      return undefined;
    },
  });
  if (text !== undefined) keepText(unsent, subject, "");
  return text?.trim();
}

/** Makes the next box about that subject begin with this text. */
export function keepText(unsent: Unsent, subject: string, text: string): void {
  unsent.set(`input ${subject}`, text || undefined);
}

export const REASON_PROMPT = "Tell hermesd why, or what to do instead";
