import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
const common = { bundle: true, minify: true, metafile: true, outdir: "dist", logLevel: "warning" };
const results = await Promise.all([
  build({ ...common, entryPoints: ["src/extension.ts"], platform: "node", format: "cjs", external: ["vscode"] }),
  build({ ...common, entryPoints: { chat: "webview/main.tsx" }, loader: { ".ttf": "file" } }),
]);

// The licences of the bundled libraries ask to travel with them.
const inputs = results.flatMap((result) => Object.keys(result.metafile.inputs));
const libraries = new Set(inputs.flatMap((path) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(path) ?? []));
const notices = [...libraries].sort().flatMap((folder) =>
  readdirSync(folder)
    .filter((name) => /^licen[cs]e/i.test(name))
    .map((name) => `${folder.split("node_modules/").at(-1)}\n\n${readFileSync(`${folder}/${name}`, "utf8")}`),
);
writeFileSync("dist/third-party-notices.txt", notices.join("\n\n"));
