/** The files that a message names with @, and the completions for them. */

import { stat } from "node:fs/promises";
import { homedir } from "node:os";
import * as path from "node:path";
import type { ContentBlock } from "@agentclientprotocol/sdk";
import * as vscode from "vscode";
import { fileBlocks, problemBlocks } from "./context";
import { folders } from "./program";
import type { Mention } from "./shared";

const MAX_MENTIONS = 30;
const MAX_FILES = 50_000;
const LISTING_LIFE_MS = 10_000;

/** A block for `@problems`, and for each @path that exists. Any other word, such as a decorator, stays a word. */
export async function mentionedBlocks(text: string, cwd?: string): Promise<ContentBlock[]> {
  // With several folders, the editor's name for a file begins with its folder's.
  const parents = folders().length > 1 ? folders().map((folder) => path.dirname(folder)) : [];
  const bases = [...new Set([...(cwd ? [cwd] : []), ...folders(), ...parents])];
  const found = new Map<string, ContentBlock[]>();
  for (const [, quoted, bare = ""] of text.matchAll(/(?<![^\s([`'"])@(?:"([^"\n]+)"|((?:\\ |\S)+))/g)) {
    const word = (quoted ?? bare.replaceAll("\\ ", " ")).replace(/^~(?=\/)/, homedir());
    const name = word.replace(/(?:(?::|#L)\d+(?:[-:]L?\d+)?)?(?:['’]s)?[.,;:!?)\]`'"]{0,5}$/, "");
    if (name === "problems") found.set(name, problemBlocks());
    else if (/[^./]/.test(name)) {
      const file = await firstExisting([word, name].flatMap((one) => bases.map((base) => path.resolve(base, one))));
      if (file) found.set(file, fileBlocks(vscode.Uri.file(file)));
    }
  }
  return [...found.values()].flat();
}

async function firstExisting(files: string[]): Promise<string | undefined> {
  for (const file of files) if (await stat(file).catch(() => undefined)) return file;
  return undefined;
}

let listing: { at: number; files: Thenable<Mention[]> } | undefined;

/** Best first: a match in the file's name, then in its path, then letters in order. Open files break ties. */
export async function findMentions(query: string): Promise<Mention[]> {
  // Each new mention lists the files again, since the agent may just have made the one that is meant.
  if (!listing || !query || Date.now() - listing.at > LISTING_LIFE_MS) listing = { at: Date.now(), files: listFiles() };
  const all = [{ name: "problems", detail: "Errors and warnings", target: "problems" }, ...(await listing.files)];
  const open = new Set(["problems", ...vscode.workspace.textDocuments.map((document) => document.uri.toString())]);
  const wanted = query.toLowerCase();
  const rank = ({ name, target }: Mention) => {
    const whole = name.toLowerCase();
    const base = path.basename(whole);
    const tests = [base.startsWith(wanted), base.includes(wanted), whole.includes(wanted), inOrder(wanted, whole)];
    return tests.includes(true) ? 2 * tests.indexOf(true) + (open.has(target) ? 0 : 1) : Infinity;
  };
  return all
    .map((mention) => ({ mention, rank: rank(mention) }))
    .filter((row) => row.rank < Infinity)
    .sort((a, b) => a.rank - b.rank || a.mention.name.length - b.mention.name.length)
    .slice(0, MAX_MENTIONS)
    .map((row) => row.mention);
}

function inOrder(letters: string, text: string): boolean {
  let at = 0;
  for (const letter of letters) if (!(at = text.indexOf(letter, at) + 1)) return false;
  return true;
}

async function listFiles(): Promise<Mention[]> {
  const hidden = ["files", "search"]
    .flatMap((section) => Object.entries(vscode.workspace.getConfiguration(section).get<object>("exclude") ?? {}))
    .flatMap(([glob, on]) => (on === true && !glob.includes("{") ? [glob] : [])); // Braces do not nest.
  const exclude = `{${[...hidden, "**/.venv", "**/__pycache__", "**/.*_cache"].join()}}`;
  const files = await vscode.workspace.findFiles("**/*", exclude, MAX_FILES);
  return files.map((uri) => ({ name: vscode.workspace.asRelativePath(uri), detail: "", target: uri.toString() }));
}
