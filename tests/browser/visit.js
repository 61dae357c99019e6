// A visit to a page, as a reader makes it. It fails on a console error, or on a request elsewhere.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";

export const pageAt = (name) => pathToFileURL(`${process.env.PAGES}/${name}.html`).href;

class Reader {
  constructor(page) {
    this.page = page;
  }

  texts = (selector) => this.page.$$eval(selector, (all) => all.map((each) => each.textContent.trim()));
  text = async (selector) => (await this.texts(selector)).join("\n");
  chosen = () => this.text("#chosen");
  boxes = (classes) => this.texts(`#scene .box${classes} > text:first-of-type`);
  column = (at) => this.texts(`#rows > div > :nth-child(${at})`);

  until(selector, words) {
    const shows = (css, text) => document.querySelector(css)?.textContent.includes(text);
    return this.page.waitForFunction(shows, { polling: 50, timeout: 60_000 }, selector, words);
  }

  /** Scrolls to the first match that has these words, and gives its place on the screen. */
  async place(selector, words = "") {
    const found = await this.page.$$eval(
      selector,
      (all, text) => {
        const element = all.find((each) => each.textContent.includes(text));
        element?.scrollIntoView({ block: "nearest" });
        return element?.getBoundingClientRect().toJSON();
      },
      words,
    );
    assert.ok(found, `no ${selector} with "${words}"`);
    return found;
  }

  async click(selector, words) {
    const { x, y, width, height } = await this.place(selector, words);
    await this.page.mouse.click(x + Math.min(width / 2, 30), y + Math.min(height / 2, 8));
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  /** Points at a chart, by shares of its width and height, and gives what it reads out. */
  async hover(chart, across, down = 0.5) {
    const { x, y, width, height } = await this.place(`${chart} .u-over`);
    await this.page.mouse.move(Math.round(x + across * width), Math.round(y + down * height));
    await this.page.evaluate(() => new Promise(requestAnimationFrame));
    return (await this.texts(`${chart} .readout`))[0];
  }

  /** The [red, green, blue, alpha] that a chart has there. */
  pixel(chart, across, down) {
    const read = (figure, right, below) => {
      const [canvas, over] = ["canvas", ".u-over"].map((css) => figure.querySelector(css));
      const [x, y] = [over.offsetLeft + right * over.offsetWidth, over.offsetTop + below * over.offsetHeight];
      return [...canvas.getContext("2d").getImageData(x, y, 1, 1).data];
    };
    return this.page.$eval(chart, read, across, down);
  }
}

export async function visit(browser, url, steps, width = 1280) {
  const page = await browser.newPage();
  const problems = [];
  const own = process.env.SERVER === url ? url : url.split("#")[0];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("console", (message) => message.type() === "error" && problems.push(message.text()));
  page.on("request", (request) => {
    if (![own, "data:", "about:"].some((start) => request.url().startsWith(start)))
      problems.push(request.url());
  });
  try {
    await page.setViewport({ width, height: 900 });
    await page.goto(url, { timeout: 60_000 });
    await steps(new Reader(page), page);
  } finally {
    await page.close();
    assert.deepEqual(problems, []);
  }
}
