// Opens a report, and prints the milliseconds until it is usable, and for a search and a selection.

import { pathToFileURL } from "node:url";
import { launch } from "../tests/browser/browser.js";

const [executable, path] = process.argv.slice(2);
const browser = await launch(executable);
// A browser goes on starting for a while after it answers, which is no cost of the page.
await new Promise((resolve) => setTimeout(resolve, 3000));
const visits = [];
for (let round = 0; round < 3; round += 1) {
  const page = await (await browser.createBrowserContext()).newPage();
  await page.setViewport({ width: 1280, height: 900 });
  await page.goto(pathToFileURL(path).href, { timeout: 120_000 });
  visits.push(
    await page.evaluate(async () => {
      const painted = async () => {
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        return performance.now();
      };
      const usable = await painted();
      if (!document.querySelector("#scene .box") || !document.querySelector("#rows > div"))
        throw Error("no page");
      const search = document.getElementById("search");
      search.value = "12";
      search.dispatchEvent(new Event("input"));
      const searched = await painted();
      search.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", shiftKey: true }));
      return [usable, searched - usable, (await painted()) - searched];
    }),
  );
  await page.close();
}
await browser.close();
console.log(JSON.stringify(visits));
