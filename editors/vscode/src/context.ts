/** What goes with a message: the editor's state, and any selection, files and diagnostics that the user attaches. */

import * as path from "node:path";
import { pathToFileURL } from "node:url";
import type { ContentBlock } from "@agentclientprotocol/sdk";
import * as vscode from "vscode";
import type { Active } from "./shared";
import { resourceOf, tabs } from "./tabs";

const MAX_PROBLEMS = 100;

let lastEditor: vscode.TextEditor | undefined;

/** While the user looks at one of our diffs, the file that they came from still counts, if it is in view. */
function activeEditor(): vscode.TextEditor | undefined {
  const { activeTextEditor: active, visibleTextEditors } = vscode.window;
  const isUsers = ({ document }: vscode.TextEditor) => ["file", "untitled"].includes(document.uri.scheme);
  if (active && isUsers(active)) return (lastEditor = active);
  if (active && !active.document.uri.scheme.startsWith("hermesd-")) return undefined;
  return visibleTextEditors.find((editor) => editor === lastEditor) ?? (active && visibleTextEditors.find(isUsers));
}

/** A selection of whole lines ends at the start of the next one. */
function linesOf({ start, end }: vscode.Range): [number, number] {
  return [start.line + 1, end.line + (end.character === 0 && end.line > start.line ? 0 : 1)];
}

export function describeLines(range: vscode.Range): string {
  const [first, last] = linesOf(range);
  return first === last ? `line ${first}` : `lines ${first}-${last}`;
}

export function describeActive(): Active | undefined {
  const editor = activeEditor();
  if (!editor) return undefined;
  const selected = !editor.selection.isEmpty;
  const lines = selected ? `:${[...new Set(linesOf(editor.selection))].join("-")}` : "";
  return { label: path.basename(editor.document.fileName) + lines, selected };
}

/** The selection, or else the whole file. */
export function activeBlocks(editor = activeEditor(), selection: vscode.Range | undefined = editor?.selection) {
  if (!editor || !selection) return [];
  const { document } = editor;
  if (selection.isEmpty) return fileBlocks(document.uri);
  const uri = addressOfLines(document, selection);
  return [{ type: "resource", resource: { uri, text: document.getText(selection) } } as ContentBlock];
}

/** A link, so that the daemon decides what may be read. Only a document with no file brings its own text. */
export function fileBlocks(uri = activeEditor()?.document.uri): ContentBlock[] {
  if (!uri) return [];
  const unsaved = uri.scheme !== "file" && vscode.workspace.textDocuments.find((d) => d.uri === uri);
  if (unsaved) return [{ type: "resource", resource: { uri: addressOf(uri), text: unsaved.getText() } }];
  return [{ type: "resource_link", uri: addressOf(uri), name: path.basename(uri.path) }];
}

function addressOfLines(document: vscode.TextDocument, range: vscode.Range): string {
  return `${addressOf(document.uri)}#L${linesOf(range).join("-L")}`;
}

function addressOf(uri: vscode.Uri): string {
  return uri.scheme === "file" ? pathToFileURL(uri.fsPath).href : uri.toString();
}

/** Errors first, and then warnings. */
function problemsIn(files: vscode.Uri[]) {
  return files
    .flatMap((uri) => vscode.languages.getDiagnostics(uri).map((diagnostic) => ({ uri, diagnostic })))
    .filter(({ diagnostic }) => diagnostic.severity <= vscode.DiagnosticSeverity.Warning)
    .sort((a, b) => a.diagnostic.severity - b.diagnostic.severity)
    .map(({ uri, diagnostic: { range, severity, message, source } }) => ({
      path: uri.fsPath,
      line: range.start.line + 1,
      message: `${message}${source ? ` (${source})` : ""}`,
      severity: severity === vscode.DiagnosticSeverity.Error ? "error" : "warning",
    }));
}

export function problemBlocks(): ContentBlock[] {
  const files = vscode.languages.getDiagnostics().flatMap(([uri]) => (uri.scheme === "file" ? [uri] : []));
  const rows = problemsIn(files).map(
    (problem) =>
      `${vscode.workspace.asRelativePath(problem.path)}:${problem.line}: ${problem.severity}: ${problem.message}`,
  );
  const more = rows.length > MAX_PROBLEMS ? [`and ${rows.length - MAX_PROBLEMS} more`] : [];
  const text = [...rows.slice(0, MAX_PROBLEMS), ...more].join("\n") || "The editor shows no errors or warnings.";
  return [{ type: "resource", resource: { uri: "editor:///problems", text } }];
}

/** What the user has before them, for `PromptMeta.editor`. The daemon cuts it to what the model needs. */
export function editorState(prompt: ContentBlock[]): object {
  const editor = activeEditor();
  const active = editor?.document.uri.scheme === "file" ? editor : undefined;
  const uris = tabs().flatMap((tab) => resourceOf(tab) ?? []);
  const openFiles = [...new Set(uris.filter((uri) => uri.scheme === "file").map((uri) => uri.fsPath))];
  const problems = problemsIn(openFiles.map((file) => vscode.Uri.file(file)));
  // The daemon shows the model the selected text, so a selection that the user took off the message stays out.
  const attached = prompt.some(
    (block) =>
      active && block.type === "resource" && block.resource.uri === addressOfLines(active.document, active.selection),
  );
  return {
    activeFile: active?.document.fileName,
    selection: active && attached ? linesOf(active.selection) : undefined,
    openFiles,
    problems: problems.slice(0, MAX_PROBLEMS),
  };
}
