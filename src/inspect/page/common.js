// The data, the selection, and what every pane draws with. Names come from a model, so they only ever become
// text nodes: nothing on this page parses markup.

const report = JSON.parse(document.getElementById("data").textContent);
const { layers, tensors, timing } = report;

const FAMILIES = {
  conv: "window", conv_transpose: "window",
  matmul: "product", packed_matmul: "product", attention: "product",
  pool: "fold", reduce: "fold", norm: "fold", softmax: "fold",
  map: "map",
};

for (const tensor of tensors) Object.assign(tensor, { writers: [], readers: [] });
layers.forEach((layer, index) => {
  layer.index = index;
  layer.family = FAMILIES[layer.kind.split("+")[0]] ?? "other";
  layer.shareOfRoof = layer.roof && layer.ms > 0 ? layer.roof.ms / layer.ms : undefined;
  layer.msAboveRoof = layer.roof ? Math.max(0, layer.ms - layer.roof.ms) : undefined;
  for (const use of layer.reads) tensors[use.tensor].readers.push(layer);
  for (const use of layer.writes) tensors[use.tensor].writers.push(layer);
});

const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item)), 0);
const total = (items, value) => items.reduce((sum, item) => sum + value(item), 0);
const layersMs = total(layers, (layer) => layer.ms ?? 0);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) {
    if (child !== undefined && child !== false && child !== "") node.append(child);
  }
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const replaceChildren = (node, ...children) => node.replaceChildren(fill(new DocumentFragment(), {}, children));

const digits = (value) => (value >= 1000 ? Math.round(value) : Number(value.toPrecision(3))).toString();

function withUnit(value, step, units) {
  let power = 0;
  for (; value >= step && power + 1 < units.length; ++power) value /= step;
  return `${digits(value)} ${units[power]}`;
}

const formatBytes = (bytes) => withUnit(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const formatTime = (ms) => withUnit(ms * 1e6, 1000, ["ns", "\u00b5s", "ms", "s"]);
const formatCount = (count, unit) =>
  withUnit(count, 1000, ["", "k", "M", "G", "T", "P"].map((prefix) => prefix + unit));
const formatShare = (share) => `${(share * 100).toFixed(share < 0.0995 ? 1 : 0)}%`;
const joinParts = (...parts) => parts.filter(Boolean).join(" \u00b7 ");

const selection = {
  layer: undefined,
  listeners: [],

  set(layer) {
    this.layer = layer;
    for (const listener of this.listeners) listener(layer);
  },
};

/** Gives a function that moves the class "selected" to the nodes that it is given. */
function highlighter() {
  let marked = [];
  return (nodes) => {
    for (const node of marked) node.classList.remove("selected");
    marked = nodes.filter(Boolean);
    for (const node of marked) node.classList.add("selected");
  };
}
