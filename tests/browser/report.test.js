// The report in a real browser. test_browsers.py writes the pages and runs this.

import assert from "node:assert/strict";
import { appendFileSync, readFileSync } from "node:fs";
import { after, test } from "node:test";
import { launch } from "./browser.js";
import { pageAt, visit } from "./visit.js";

const { BROWSER, PAGES, GROWING, SERVER } = process.env;
const browser = await launch(BROWSER);
after(() => browser.close());

const on = (name, title, steps, width) =>
  test(title, () => visit(browser, name.includes(":") ? name : pageAt(name), steps, width));
const stored = (name) => readFileSync(`${PAGES}/${name}`, "utf8");
const expected = JSON.parse(stored("expected.json"));

const BROKEN = "encoder.layer.3.attention.key.weight";
const KEY = "/encoder/layer.3/attention/key/MatMul_output_0";
const [NORMS, VALUES] = ["norms", "distribution"].map((name) => `[data-chart="${name}"]`);
const isRed = ([red, green, blue]) => red > 180 && green < 80 && blue < 90;
const transformOf = (page) =>
  page.$eval("#scene", (scene) =>
    scene
      .getAttribute("transform")
      .match(/[-\d.e]+(?=[ )])/g)
      .map(Number),
  );

on(
  "transformer",
  "the graph opens at the root cause, in groups that open and close",
  async (reader, page) => {
    assert.deepEqual(await reader.boxes(".open"), ["▾ encoder", "▾ layer.3", "▾ attention"]);
    assert.deepEqual(await reader.boxes(".healthy.group"), ["▸ layer.0", "▸ layer.1", "▸ layer.2"]);
    assert.deepEqual(await reader.boxes(".fault.chosen"), ["MatMul"]);
    const [box, frame] = [await reader.place(".box.chosen"), await reader.place("#graph")];
    assert.ok(
      box.top > frame.top && box.bottom < frame.bottom && box.left > frame.left && box.right < frame.right,
    );

    await reader.click("#fit");
    await reader.click(".box.open > text", "attention");
    assert.deepEqual(await reader.boxes(".fault:not(.open)"), ["▸ attention"]);
    await reader.click(".box.group:not(.open)", "output");
    await reader.click("#fit");
    await reader.click(".box.group:not(.open)", "attention");
    const ops = await reader.boxes(":not(.group, .port)");
    assert.equal(
      (await reader.boxes("")).filter((label) => label.includes("LayerNorm") && !label.includes("/")).length,
      1,
    );
    assert.deepEqual(
      ops.filter((type) => /Constant|Shape|Gather|Concat/.test(type)),
      [],
    );

    const crossings = await page.evaluate(() => {
      const boxes = [...document.querySelectorAll(".box:not(.open) > rect")].map((each) =>
        each.getBoundingClientRect(),
      );
      return [...document.querySelectorAll(".edge")].filter((edge) => {
        const length = edge.getTotalLength();
        const points = Array.from({ length: 30 }, (_, at) =>
          edge.getPointAtLength((length * at) / 29).matrixTransform(edge.getScreenCTM()),
        );
        const behind = ({ x, y }) =>
          boxes.some((b) => x > b.left + 2 && x < b.right - 2 && y > b.top + 2 && y < b.bottom - 2);
        return points.some(behind) || !getComputedStyle(edge).markerEnd.includes("arrow");
      }).length;
    });
    assert.equal(crossings, 0);
  },
);

on("transformer", "the graph pans, zooms and takes other colours", async (reader, page) => {
  const { left, top } = await reader.place("#graph");
  const [x, y, scale] = await transformOf(page);
  await page.mouse.move(left + 20, top + 20);
  await page.mouse.down();
  await page.mouse.move(left + 70, top + 100, { steps: 2 });
  await page.mouse.up();
  const [laterX, laterY] = await transformOf(page);
  assert.deepEqual([laterX - x, laterY - y].map(Math.round), [50, 80]);
  await reader.click("#zoom-in");
  assert.ok((await transformOf(page))[2] > scale);
  await reader.click("#colouring button", "magnitude");
  assert.match(await reader.text("#graph-legend"), /largest/);
  assert.ok((await reader.boxes(".scaled")).includes("▸ layer.0"));
});

on(
  "transformer",
  "a selection shows its neighbours, moves every view and has an address",
  async (reader, page) => {
    assert.equal(await reader.chosen(), BROKEN);
    await reader.click('[aria-label="Readers"] a');
    assert.equal(await reader.chosen(), KEY);
    assert.match(await reader.text('[aria-label="Inputs"] li.fault'), /key\.weight.*16×16.*1 NaN/);
    assert.equal(await page.$eval('#rows [aria-selected="true"]', (row) => row.title), KEY);
    await reader.click('[aria-label="Inputs"] a', "layer.2");
    assert.deepEqual(await reader.boxes(".chosen"), ["Add"]);
    assert.match(await page.evaluate(() => location.hash), /^#blob=\/encoder\/layer\.2\/output\/LayerNorm/);
    await page.reload();
    assert.deepEqual(await reader.boxes(".chosen"), ["Add"]);
    await page.evaluate(() => history.back());
    await reader.until("#chosen", KEY);
    await reader.click("#fit");
    await reader.click(".box", "Transpose");
    assert.match(await reader.chosen(), /layer\.3\/attention\/Transpose/);
    await reader.click("#rows > div", "value.weight");
    assert.match(await reader.text(".box.chosen"), /value\/MatMul/);
  },
);

on("transformer", "the table fits and sorts, and a search marks the graph", async (reader, page) => {
  assert.ok(await page.$eval("#table", (table) => table.scrollWidth <= table.clientWidth));
  const titles = await reader.texts('[role="columnheader"]');
  assert.equal(titles.at(-1), "NaN/inf");
  await reader.click("#columns button", "L2 norm");
  const norms = (await reader.column(titles.indexOf("L2 norm") + 1)).map(Number);
  assert.ok(norms[0] > norms.at(-1));
  assert.deepEqual(
    norms,
    norms.toSorted((a, b) => b - a),
  );

  await page.type("#search", "layer 1 attention");
  const names = await page.$$eval("#rows > div", (rows) => rows.map((row) => row.title));
  assert.ok(names.length > 10);
  assert.deepEqual(
    names.filter((name) => !/layer\.1[/.]attention/.test(name)),
    [],
  );
  assert.deepEqual(await reader.boxes(".match:not(.open)"), ["▸ layer.1"]);
  await reader.press("Enter");
  assert.match(await reader.chosen(), /layer\.1[/.]attention/);
});

on("transformer", "the keyboard reaches everything in a few stops", async (reader, page) => {
  const focused = () => page.evaluate(() => document.activeElement.id);
  const tabTo = async (id, most) => {
    for (let stops = 0; stops < most && (await focused()) !== id; stops += 1) await reader.press("Tab");
    assert.equal(await focused(), id);
  };
  await tabTo("search", 1);
  await tabTo("graph", 8);
  await reader.press("ArrowDown");
  assert.match(await reader.chosen(), /value\/MatMul/);
  await reader.press("ArrowLeft");
  assert.deepEqual(await reader.boxes(".open"), ["▾ encoder", "▾ layer.3"]);
  await tabTo("table", 8);
  await reader.press("Home", "ArrowDown");
  assert.equal(await reader.chosen(), "/Neg_output_0");
  await reader.press("/");
  assert.equal(await focused(), "search");
});

on(
  "transformer",
  "on a phone, a selected blob's chart is on the screen",
  async (reader, page) => {
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    const count = await page.$eval(
      '#columns [title="NaN/inf"]',
      (head) => head.getBoundingClientRect().right,
    );
    assert.ok(count <= 400);
    await reader.click("#rows > div", "value.weight");
    const chart = await page.$eval(`${VALUES} canvas`, (canvas) => canvas.getBoundingClientRect().toJSON());
    assert.ok(chart.height > 100 && chart.top > 0 && chart.bottom < 900 && chart.right <= 400);
    await reader.click("#dismiss");
    assert.equal(await page.$eval("#details", (panel) => panel.offsetHeight), 0);
  },
  400,
);

on("plain", "the findings and the table need no script", async (reader, page) => {
  assert.match(await reader.text("#findings"), /1 fault/);
  await reader.click("#findings a");
  await reader.until("tr:target", BROKEN);
  assert.ok(await page.$eval("tr:target", (row) => row.offsetHeight > 0));
  assert.equal(await page.$eval("#search", (box) => box.offsetHeight), 0);
});

on("errors", "a comparison is coloured by error", async (reader, page) => {
  assert.equal(await reader.text('#colouring [aria-pressed="true"]'), "error");
  assert.match(await reader.chosen(), /layer\.7/);
  const tones = await page.$$eval(".box.group", (all) =>
    Object.fromEntries(
      all.map((box) => [box.querySelector("text").textContent, box.style.getPropertyValue("--tone")]),
    ),
  );
  assert.equal(tones["▸ layer.0"], tones["▸ layer.6"]);
  assert.notEqual(tones["▸ layer.6"], tones["▸ layer.8"]);
  await reader.click("#columns button", "own error");
  assert.equal((await reader.column(5))[0], "0.04");
});

on(
  `${pageAt("diverging")}#blob=fc0`,
  "merged periods keep their extremes, and say that they are merged",
  async (reader) => {
    assert.match(await reader.hover(NORMS, 0.01), /^steps 0 to 3 \(4 samples merged\)/);
    const [, peak] = (await reader.hover(NORMS, 102 / 150)).match(
      /^steps 100 to 103 .* to (\S+), [\d,]+ values not finite/,
    );
    assert.ok(Math.abs(peak / expected.peak - 1) < 0.01, `${peak} against ${expected.peak}`);
    assert.ok(isRed(await reader.pixel(NORMS, 0.9, 0.02)) && !isRed(await reader.pixel(NORMS, 0.3, 0.02)));
    await reader.click(`${NORMS} button`, "close-up");
    assert.match(await reader.hover(NORMS, 0.5), /^step \d+: L2 norm [\d.]+$/);
  },
);

on(
  "diverging",
  "the overview shows which went first, and findings are marked on the steps",
  async (reader, page) => {
    assert.ok((await reader.text("#first-to-go")).startsWith(`First to go: ${expected.root} (`));
    assert.deepEqual(await reader.texts("#first-to-go a"), ["x", "fc0", "relu0"]);
    const whole = '[data-chart="overview"]';
    assert.ok(isRed(await reader.pixel(whole, 0.9, 0.1)) && !isRed(await reader.pixel(whole, 0.3, 0.1)));
    assert.match(await reader.hover(whole, 0.9, 0.1), /not finite/);
    await page.mouse.down();
    await page.mouse.up();
    assert.match(await reader.chosen(), /^(fc|relu)\d$/);

    const labels = await page.evaluate(async () => {
      const drawn = [];
      const { prototype } = CanvasRenderingContext2D;
      const { fillText } = prototype;
      prototype.fillText = function (text, x, y) {
        const { actualBoundingBoxLeft: before, actualBoundingBoxRight: after } = this.measureText(text);
        const chart = [...document.querySelectorAll("canvas")].indexOf(this.canvas);
        drawn.push({ text, chart, y, left: x - before, right: x + after, room: this.canvas.width });
        fillText.call(this, text, x, y);
      };
      document.querySelector("#first-to-go a").click();
      await new Promise(requestAnimationFrame);
      return drawn;
    });
    assert.ok(labels.filter(({ text }) => /^\w+, 100$/.test(text)).length >= 4);
    assert.deepEqual(
      labels.filter(({ left, right, room }) => left < -1 || right > room + 1),
      [],
    );
    const collide = (a, b) =>
      a.text !== b.text &&
      a.chart === b.chart &&
      Math.abs(a.y - b.y) < 10 &&
      a.left < b.right &&
      b.left < a.right;
    assert.deepEqual(
      labels.filter((a) => labels.some((b) => collide(a, b))),
      [],
    );
  },
);

on(`${pageAt("spike")}#blob=x`, "one bad batch in 60 shows", async (reader) => {
  const isPainted = async (step) => (await reader.pixel(VALUES, (step + 0.5) / 60, 0.16))[3] > 0;
  assert.deepEqual([await isPainted(33), await isPainted(37), await isPainted(43)], [false, true, false]);
  assert.match(await reader.hover(VALUES, 37.5 / 60), /^step 37: -\d{4} to \d{4}/);
});

on("both", "runs stand side by side", async (reader, page) => {
  assert.deepEqual(await reader.texts("#findings h2 b"), ["diverging", "calm"]);
  assert.match(await reader.hover(NORMS, 0.3), /^diverging, steps .*; calm, steps/);
  const blob = await reader.chosen();
  await reader.click("#runs button", "calm");
  assert.deepEqual([await reader.chosen(), await reader.boxes(".fault")], [blob, []]);
  await page.reload();
  assert.equal(await reader.text('#runs [aria-pressed="true"]'), "calm");
});

on("early", "a log of the first release opens", async (reader) => {
  assert.match(await reader.text("#findings"), /1 fault/);
  assert.match(await reader.text("#graph-note"), /does not hold its net/);
  assert.ok((await reader.boxes("")).includes("FC"));
});

on("odd", "names stay text, and odd values draw", async (reader, page) => {
  assert.equal(await reader.chosen(), stored("hostile.txt"));
  await page.focus("#table");
  await reader.press("Home", ...Array(9).fill("ArrowDown"));
  await reader.click("#findings a");
  await page.reload();
  assert.equal(await reader.chosen(), stored("hostile.txt"));
  assert.deepEqual(await page.evaluate(() => ["hacked" in window, document.images.length]), [false, 0]);
});

on("unsampled", "a report of no samples says so", async (reader) => {
  assert.match(await reader.text("#findings"), /Nothing was sampled/);
  assert.ok((await reader.boxes(".unwatched")).includes("Log"));
});

on("notebook", "a notebook's frame works, and its charts follow a change to dark", async (_, page) => {
  const frame = await (await page.$("iframe")).contentFrame();
  await frame.$eval('[aria-label="Readers"] a', (link) => link.click());
  assert.equal(await frame.$eval("#chosen", (name) => name.textContent), "__proto__");
  // Firefox cannot emulate the setting, but a frame takes it from its element.
  if (/firefox/.test(BROWSER)) await page.$eval("iframe", (element) => (element.style.colorScheme = "dark"));
  else await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
  const hasDarkPlot = () => {
    const canvas = document.querySelector("#charts canvas");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.some(
      (red, at) => at % 4 === 0 && red === 0x36 && data[at + 1] === 0x40 && data[at + 2] === 0x4b,
    );
  };
  await frame.waitForFunction(hasDarkPlot, { polling: 100 });
});

on(SERVER, "the served page follows a log as it grows", async (reader) => {
  const log = stored("diverging.jsonl");
  const middle = log.indexOf('"step":50,') + 20; // inside a line
  assert.match(await reader.text("#findings"), /Nothing was sampled/);
  appendFileSync(GROWING, log.slice(0, middle));
  await reader.until("#findings", "steps 0 to 49");
  await reader.click("#rows > div", "relu1");
  appendFileSync(GROWING, log.slice(middle));
  await reader.until("#findings", "steps 0 to 149");
  assert.match(await reader.text("#findings"), /1 fault/);
  assert.equal(await reader.chosen(), "relu1");
  assert.match(await reader.hover(NORMS, 0.95), /not finite/);
});
