// The memory plan and the roofline. Each is drawn for its pane's size, and gives a function that marks a layer.

const MARGIN = { left: 70, right: 24, top: 12, bottom: 22 };
const ZOOMED_LAYERS = 60;
const zoomMemory = document.getElementById("zoom-memory");
const planBytes = largest(report.blocks, (block) => block.offset + block.bytes);

function plotArea(chart) {
  const { width, height } = chart.getBoundingClientRect();
  return { left: MARGIN.left, right: width - MARGIN.right, top: MARGIN.top, bottom: height - MARGIN.bottom };
}

const scale = (from, to, start, end) => (value) => start + ((value - from) / (to - from)) * (end - start);

function multiplesOf(step, from, to) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** The ticks are pairs of a position and a label. */
function drawAxes(area, xTicks, yTicks) {
  return [
    ...xTicks.map(([x, label]) =>
      svg("text", { x, y: area.bottom + 15, class: "faint", "text-anchor": "middle" }, label)),
    ...yTicks.flatMap(([y, label]) => [
      svg("line", { x1: area.left, x2: area.right, y1: y, y2: y, class: "grid" }),
      svg("text", { x: area.left - 6, y: y + 4, class: "faint", "text-anchor": "end" }, label),
    ]),
  ];
}

function drawEmpty(chart, why) {
  replaceChildren(chart, svg("text", { x: "50%", y: "50%", class: "faint", "text-anchor": "middle" }, why));
  return () => {};
}

function drawMemory() {
  const chart = document.getElementById("memory");
  if (planBytes === 0) return drawEmpty(chart, "No memory is planned beyond the inputs and outputs.");
  const area = plotArea(chart);
  const count = zoomMemory.checked ? ZOOMED_LAYERS : layers.length;
  const from = Math.max(0, Math.min(layers.length - count, (selection.layer?.index ?? 0) - Math.floor(count / 2)));
  const position = scale(from, from + count, area.left, area.right);
  const x = (index) => Math.max(area.left, Math.min(area.right, position(index)));
  const y = scale(0, planBytes, area.bottom, area.top);
  const layerStep = [1, 2, 5].flatMap((factor) => [1, 10, 100, 1e3, 1e4, 1e5].map((power) => factor * power))
    .sort((a, b) => a - b).find((step) => count / step <= 10);
  const byteStep = Math.max(1, 2 ** Math.ceil(Math.log2(planBytes / 5)));
  const axes = drawAxes(area,
    multiplesOf(layerStep, from, from + count - 1).map((index) => [x(index + 0.5), `#${index}`]),
    multiplesOf(byteStep, 0, planBytes).map((bytes) => [y(bytes), formatBytes(bytes)]));

  const byTensor = new Map();
  const rectangles = report.blocks.filter((block) => block.last >= from && block.first < from + count).map((block) => {
    const tensor = tensors[block.tensor];
    const top = y(block.offset + block.bytes);
    const rectangle = svg("rect", {
      x: x(block.first), width: x(block.last + 1) - x(block.first), y: top, height: y(block.offset) - top,
      class: `${layers[block.first].family} ${tensor ? "" : "scratch"}`, "data-layer": block.first,
    }, svg("title", {}, joinParts(tensor?.type ?? "scratch", formatBytes(block.bytes), layers[block.first].name)));
    byTensor.set(block.tensor, rectangle);
    return rectangle;
  });
  const cursor = svg("line", { y1: area.top, y2: area.bottom, class: "cursor" });
  chart.classList.toggle("crowded", position(1) - position(0) < 3);
  replaceChildren(chart, axes, rectangles, cursor);

  const highlight = highlighter();
  return (layer) => {
    fill(cursor, { x1: x(layer.index + 0.5), x2: x(layer.index + 0.5) }, []);
    highlight([...layer.reads, ...layer.writes].map((use) => byTensor.get(use.tensor)));
  };
}

function drawRoofline() {
  const chart = document.getElementById("roofline");
  if (!timing) return drawEmpty(chart, "The engine was not run.");
  // Both axes are in powers of ten.
  const points = layers.filter((layer) => layer.shareOfRoof && layer.operations > 0).map((layer) => ({
    layer,
    intensity: Math.log10(layer.operations / layer.bytes),
    rate: Math.log10((layer.operations / layer.ms) * 1000),
  }));
  if (points.length === 0) return drawEmpty(chart, "There is no timed product.");
  const bandwidth = Math.log10(timing.bytesPerSecond);
  const roofs = Object.entries(timing.operationsPerSecond)
    .map(([name, rate]) => ({ name, rate: Math.log10(rate), intensity: Math.log10(rate) - bandwidth }))
    .sort((a, b) => a.rate - b.rate);
  const rangeOf = (key, room) => [...points, ...roofs].reduce(
    ([low, high], item) => [Math.min(low, item[key] - room), Math.max(high, item[key] + room)], [Infinity, -Infinity]);
  const [left, right] = rangeOf("intensity", 0.5);
  const [lowest, top] = rangeOf("rate", 0.3);
  const bottom = Math.min(lowest, top - 1.2);

  const area = plotArea(chart);
  const x = scale(left, right, area.left, area.right);
  const y = scale(bottom, top, area.bottom, area.top);
  const axes = drawAxes(area,
    multiplesOf(Math.ceil((right - left) / 4), left, right).map((power) => [x(power), `${digits(10 ** power)} op/B`]),
    multiplesOf(1, bottom, top).map((power) => [y(power), formatCount(10 ** power, "op/s")]));
  const start = Math.max(left, bottom - bandwidth);
  const lines = roofs.flatMap(({ name, rate, intensity }, place) => [
    svg("path", { class: "roof", d: `M${x(start)} ${y(start + bandwidth)}L${x(intensity)} ${y(rate)}H${area.right}` }),
    svg("text", { x: area.right, y: area.bottom - 4 - 13 * place, "text-anchor": "end" },
      `${name}: ${formatCount(10 ** rate, "op/s")}`),
  ]);
  const circles = new Map(points.map(({ layer, intensity, rate }) => [layer, svg("circle", {
    cx: x(intensity), cy: y(rate), r: 2.5 + 3 * Math.sqrt(layer.ms / longestMs),
    class: layer.family, "data-layer": layer.index,
  }, svg("title", {}, joinParts(layer.name, `${formatShare(layer.shareOfRoof)} of the roof`)))]));
  replaceChildren(chart, axes, [...circles.values()], lines);

  const highlight = highlighter();
  return (layer) => {
    const circle = circles.get(layer);
    highlight([circle]);
    if (circle) chart.append(circle);
  };
}

function drawCharts() {
  let markers = [];
  const mark = (layer) => markers.forEach((marker) => marker(layer));
  const redraw = () => {
    markers = [drawMemory(), drawRoofline()];
    if (selection.layer) mark(selection.layer);
  };
  selection.listeners.push((layer) => (zoomMemory.checked ? redraw() : mark(layer)));
  zoomMemory.parentElement.hidden = layers.length <= ZOOMED_LAYERS;
  zoomMemory.addEventListener("change", redraw);
  // This also makes the first drawing.
  new ResizeObserver(redraw).observe(document.getElementById("memory-pane"));
}
