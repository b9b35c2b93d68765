/** The LSP connection. Through it the daemon reads and edits open documents, and offers its code actions. */

import * as vscode from "vscode";
import * as lsp from "vscode-languageclient/node";
import { unlinked } from "./fixes";
import type { Program } from "./program";

export class Buffers {
  private starting?: Promise<lsp.LanguageClient>;

  constructor(
    private readonly program: Program,
    private readonly onLost: () => void,
  ) {}

  async connect(): Promise<void> {
    const starting = (this.starting ??= this.start());
    try {
      await starting;
    } catch (error) {
      if (this.starting === starting) this.starting = undefined;
      throw error;
    }
  }

  async disconnect(): Promise<void> {
    const starting = this.starting;
    this.starting = undefined;
    await starting?.then((client) => client.dispose()).catch(() => undefined);
  }

  private async start(): Promise<lsp.LanguageClient> {
    const child = this.program.start("--lsp");
    let started = false;
    const server = () => Promise.resolve({ reader: child.stdout, writer: child.stdin });
    const client: QuietClient = new QuietClient("hermesd", "hermesd", server, {
      documentSelector: [{ scheme: "file" }],
      outputChannel: this.program.log,
      initializationFailedHandler: () => false,
      middleware: {
        workspace: { handleApplyEdit: applyAndSave },
        // Else the daemon would take a document that is behind its file for unsaved text.
        didOpen: async (document, next) => {
          await next(document);
          const uri = client.code2ProtocolConverter.asUri(document.uri);
          if (!document.isDirty) await client.sendNotification("hermesd/unmodified", { uri });
        },
      },
      errorHandler: {
        error: () => ({ action: lsp.ErrorAction.Continue, handled: true }),
        closed: () => {
          if (started) {
            this.starting = undefined;
            this.onLost();
          }
          return { action: lsp.CloseAction.DoNotRestart, handled: true };
        },
      },
    });
    try {
      await client.start();
    } catch (error) {
      child.kill();
      throw error;
    }
    started = true;
    // These can hold the model's words, so they replace the library's handlers, which would make links live.
    client.onNotification(lsp.ShowMessageNotification.type, (params) => void showMessage(params));
    client.onRequest(lsp.ShowMessageRequest.type, showMessage);
    return client;
  }
}

/** The chat shows a failure along with its fix, so the library's own pop-ups would only repeat it. */
class QuietClient extends lsp.LanguageClient {
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}

async function showMessage({ type, message, actions }: lsp.ShowMessageRequestParams) {
  const { window } = vscode;
  const show = { 1: window.showErrorMessage, 2: window.showWarningMessage }[type as number];
  // Only a modal message has room for a whole command or diff. The daemon sends one only when the user calls for it.
  const options = { modal: Boolean(actions?.length) };
  return (await (show ?? window.showInformationMessage)(unlinked(message), options, ...(actions ?? []))) ?? null;
}

/** Saves what had no unsaved text, so that commands see the edit. The user's own typing is theirs to save. */
const applyAndSave: lsp.WorkspaceMiddleware["handleApplyEdit"] = async (params, next) => {
  const edited = (params.edit.documentChanges ?? []).flatMap((change) =>
    lsp.TextDocumentEdit.is(change) ? [vscode.Uri.parse(change.textDocument.uri).toString()] : [],
  );
  const clean = vscode.workspace.textDocuments.filter((d) => !d.isDirty && edited.includes(d.uri.toString()));
  const result = await next(params, lsp.CancellationToken.None);
  if ("applied" in result && result.applied) await Promise.all(clean.map(async (document) => document.save()));
  return result;
};
