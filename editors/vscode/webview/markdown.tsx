/** The only place where text becomes HTML. Raw HTML and images stay text, and no link can run a command. */

import highlighter from "highlight.js/lib/common";
import markdownIt from "markdown-it";
import { useMemo } from "preact/hooks";
import { host } from "./host";

const MAX_HIGHLIGHTED_CHARS = 20_000;

function highlight(code: string, language: string): string {
  const known = code.length < MAX_HIGHLIGHTED_CHARS && highlighter.getLanguage(language);
  return known ? highlighter.highlight(code, { language, ignoreIllegals: true }).value : "";
}

const rich = markdownIt({ html: false, linkify: false, highlight }).disable("image");
rich.validateLink = (address) => /^https?:\/\//i.test(address) || isFile(address);
const fence = rich.renderer.rules.fence;
const COPY = '<button class="icon copy codicon codicon-copy" title="Copy" aria-label="Copy"></button>';
rich.renderer.rules.fence = (...parameters) => `<div class="code">${fence?.(...parameters) ?? ""}${COPY}</div>`;

// For the daemon's own words, where `__init__.py` must not turn bold.
const plain = markdownIt("zero", { breaks: true, highlight }).enable(["fence", "backticks", "newline"]);

function isFile(address: string): boolean {
  return /^(?!\/\/)[^:]+(:\d+)?$/.test(address);
}

function onClick(event: MouseEvent): void {
  const target = event.target as Element;
  const address = target.closest("a")?.getAttribute("href");
  if (target.matches(".copy")) {
    void navigator.clipboard.writeText(target.previousElementSibling?.textContent.replace(/\n$/, "") ?? "");
  } else if (address && isFile(address)) {
    event.preventDefault();
    event.stopPropagation();
    const [, path = "", line] = /^(.*?)(?:(?::|#L)(\d+).*)?$/.exec(decodeURI(address)) ?? [];
    host.postMessage({ type: "open", path, line: Number(line ?? 1) });
  }
}

export function Markdown({ text }: { text: string }) {
  const html = useMemo(() => rich.render(text), [text]);
  return <div class="text" onClick={onClick} dangerouslySetInnerHTML={{ __html: html }} />;
}

export function Plain({ text, inline }: { text: string; inline?: boolean }) {
  const html = useMemo(() => (inline ? plain.renderInline(text) : plain.render(text)), [text, inline]);
  return <div class="text" dangerouslySetInnerHTML={{ __html: html }} />;
}
