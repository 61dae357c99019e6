#!/usr/bin/env bash
# Copies the versions of dagre and uPlot that package.json names into the package, with their licences.
set -euo pipefail
cd "$(dirname "$0")/../node_modules"
vendor=../netgraph/monitor/_report/vendor

# A browser's tools would ask for the source map.
grep -v sourceMappingURL @dagrejs/dagre/dist/dagre.min.js >$vendor/dagre.min.js
cp @dagrejs/dagre/LICENSE $vendor/dagre.LICENSE.md
cp uplot/dist/uPlot.iife.min.js uplot/dist/uPlot.min.css $vendor
cp uplot/LICENSE $vendor/uPlot.LICENSE.md
