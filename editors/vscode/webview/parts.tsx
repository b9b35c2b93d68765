/** Small pieces that the transcript, the requests and the composer share. */

import type { ContentBlock } from "@agentclientprotocol/sdk";
import { type Fix, FIX_LABELS } from "../src/shared";
import { host } from "./host";

export function Icon({ name, label }: { name: string; label?: string }) {
  const spin = name === "loading" ? " codicon-modifier-spin" : "";
  return (
    <i class={`codicon codicon-${name}${spin}`} role="img" aria-label={label} aria-hidden={!label} title={label} />
  );
}

export function IconButton(props: { icon: string; label: string; pressed?: boolean; onClick: () => void }) {
  const { icon, label, pressed, onClick } = props;
  return (
    <button class="icon" title={label} aria-label={label} aria-pressed={pressed} onClick={onClick}>
      <Icon name={icon} />
    </button>
  );
}

export function Fixes({ fixes }: { fixes: Fix[] }) {
  return (
    <div class="buttons">
      {fixes.map((fix, index) => (
        <button class={index ? "secondary" : "primary"} onClick={() => host.postMessage({ type: "fix", fix })}>
          {FIX_LABELS[fix]}
        </button>
      ))}
    </div>
  );
}

export function Blocks({ blocks }: { blocks: ContentBlock[] }) {
  return <>{blocks.map((block) => (block.type === "text" ? <p>{block.text}</p> : <Chip block={block} />))}</>;
}

export function Chip({ block, onRemove }: { block: ContentBlock; onRemove?: () => void }) {
  const uri = block.type === "resource" ? block.resource.uri : block.type === "resource_link" ? block.uri : "Image";
  const name = decoded(uri.split("/").at(-1) ?? "")
    .replace(/#L(\d+)-L\1$/, ":$1")
    .replace(/#L(\d+)-L/, ":$1-");
  return (
    <span class="chip" title={decoded(uri)}>
      {block.type === "image" ? (
        <img src={`data:${block.mimeType};base64,${block.data}`} alt="" />
      ) : (
        <Icon name={uri.startsWith("editor:") ? "warning" : "file"} />
      )}
      <span class="clipped">{name}</span>
      {onRemove && <IconButton icon="close" label={`Remove ${name}`} onClick={onRemove} />}
    </span>
  );
}

function decoded(uri: string): string {
  try {
    return decodeURIComponent(uri);
  } catch {
    return uri;
  }
}

/** Each row starts with its sign, as in a unified diff. */
export function DiffRows({ rows, limit }: { rows: string[]; limit: number }) {
  return (
    <pre class="rows">
      {rows.slice(0, limit).map((row) => (
        <div class={row.startsWith("+") ? "added" : row.startsWith("-") ? "removed" : undefined}>{row}</div>
      ))}
      {rows.length > limit && <div class="dim">⋯ {rows.length - limit} more lines</div>}
    </pre>
  );
}

export function Counts({ rows }: { rows: string[] }) {
  const count = (sign: string) => rows.filter((row) => row.startsWith(sign)).length;
  return (
    <span class="counts">
      <span class="plus">+{count("+")}</span> <span class="minus">−{count("-")}</span>
    </span>
  );
}
