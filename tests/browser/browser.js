// Starts the Chromium or the Firefox that is installed, with nothing of its own to fetch.

import puppeteer from "puppeteer-core";

export function launch(executablePath, { dark = false } = {}) {
  if (/firefox/i.test(executablePath)) {
    const extraPrefsFirefox = { "layout.css.prefers-color-scheme.content-override": dark ? 0 : 1 };
    return puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox, timeout: 120_000 });
  }
  const args = ["--disable-gpu", "--disable-quic", "--disable-component-update"];
  if (process.getuid?.() === 0) args.push("--no-sandbox");
  return puppeteer.launch({ executablePath, args, timeout: 120_000 });
}
