/** What the user can attach to a message: a selection, files, and the editor's diagnostics. */

import * as path from "node:path";
import { pathToFileURL } from "node:url";
import type { ContentBlock } from "@agentclientprotocol/sdk";
import * as vscode from "vscode";
import type { Active, Mention } from "./shared";

const MAX_PROBLEMS = 100;
const MAX_MENTIONS = 30;
const MAX_FILES = 50_000;
const LISTING_LIFE_MS = 10_000;

function activeEditor(): vscode.TextEditor | undefined {
  const editor = vscode.window.activeTextEditor;
  return editor && ["file", "untitled"].includes(editor.document.uri.scheme) ? editor : undefined;
}

/** A selection of whole lines ends at the start of the next one. */
function linesOf({ start, end }: vscode.Selection): [number, number] {
  return [start.line + 1, end.line + (end.character === 0 && end.line > start.line ? 0 : 1)];
}

export function describeActive(): Active | undefined {
  const editor = activeEditor();
  if (!editor) return undefined;
  const selected = !editor.selection.isEmpty;
  const lines = selected ? `:${[...new Set(linesOf(editor.selection))].join("-")}` : "";
  return { label: path.basename(editor.document.fileName) + lines, selected };
}

/** The selection, or else the whole file. */
export function activeBlocks(editor = activeEditor()): ContentBlock[] {
  if (!editor) return [];
  const { document, selection } = editor;
  if (selection.isEmpty) return fileBlocks(document.uri);
  const [first, last] = linesOf(selection);
  const uri = `${addressOf(document.uri)}#L${first}-L${last}`;
  return [{ type: "resource", resource: { uri, text: document.getText(selection) } }];
}

/** A link, so that the daemon decides what may be read. Only a document with no file brings its own text. */
export function fileBlocks(uri = activeEditor()?.document.uri): ContentBlock[] {
  if (!uri) return [];
  const unsaved = uri.scheme !== "file" && vscode.workspace.textDocuments.find((d) => d.uri === uri);
  if (unsaved) return [{ type: "resource", resource: { uri: addressOf(uri), text: unsaved.getText() } }];
  return [{ type: "resource_link", uri: addressOf(uri), name: path.basename(uri.path) }];
}

function addressOf(uri: vscode.Uri): string {
  return uri.scheme === "file" ? pathToFileURL(uri.fsPath).href : uri.toString();
}

export function problemBlocks(): ContentBlock[] {
  const rows = vscode.languages
    .getDiagnostics()
    .filter(([uri]) => uri.scheme === "file")
    .flatMap(([uri, diagnostics]) => diagnostics.map((diagnostic) => ({ uri, diagnostic })))
    .filter(({ diagnostic }) => diagnostic.severity <= vscode.DiagnosticSeverity.Warning)
    .sort((a, b) => a.diagnostic.severity - b.diagnostic.severity)
    .map(({ uri, diagnostic: { range, severity, message, source } }) => {
      const place = `${vscode.workspace.asRelativePath(uri)}:${range.start.line + 1}`;
      const kind = severity === vscode.DiagnosticSeverity.Error ? "error" : "warning";
      return `${place}: ${kind}: ${message}${source ? ` (${source})` : ""}`;
    });
  const more = rows.length > MAX_PROBLEMS ? [`and ${rows.length - MAX_PROBLEMS} more`] : [];
  const text = [...rows.slice(0, MAX_PROBLEMS), ...more].join("\n") || "The editor shows no errors or warnings.";
  return [{ type: "resource", resource: { uri: "editor:///problems", text } }];
}

let listing: { at: number; files: Thenable<Mention[]> } | undefined;

/** Best first: a match in the file's name, then in its path, then letters in order. Open files break ties. */
export async function findMentions(query: string): Promise<Mention[]> {
  if (!listing || Date.now() - listing.at > LISTING_LIFE_MS) listing = { at: Date.now(), files: listFiles() };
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
