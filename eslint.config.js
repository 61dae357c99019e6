import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error", "no-eval": "error" } },
  {
    files: ["netgraph/**"],
    languageOptions: { globals: { ...globals.browser, dagre: "readonly", uPlot: "readonly" } },
  },
  // What a test hands to `page.evaluate` runs in the browser.
  { files: ["tests/**", "benchmarks/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
