/** The webview's line to the extension. */

import { useLayoutEffect } from "preact/hooks";
import type { FromWebview, ToWebview } from "../src/shared";

declare function acquireVsCodeApi(): {
  postMessage: (message: FromWebview) => void;
  getState: () => string | undefined;
  setState: (draft: string) => void;
};

/** Its state is the unsent text, which so survives a reload. */
export const host = acquireVsCodeApi();

export function useMessages(listener: (message: ToWebview) => void): void {
  useLayoutEffect(() => {
    const receive = (event: MessageEvent<ToWebview>) => listener(event.data);
    addEventListener("message", receive);
    return () => removeEventListener("message", receive);
  });
}
