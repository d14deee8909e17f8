function drawHeader() {
  const title = report.title || "TensorKiln engine";
  document.title = document.querySelector("h1").textContent = title;
  document.getElementById("subtitle").textContent = joinParts(
    report.device, report.profile > 0 && `profile ${report.profile}`,
    timing ? `medians of ${timing.rounds} runs` : "not run, and shown at its tuned shapes",
    `TensorKiln ${report.version}`);
  const totals = {
    Inference: timing && formatTime(timing.ms),
    "Layers, summed": timing && formatTime(layersMs),
    Layers: String(layers.length),
    Unfused: String(layers.filter((layer) => layer.unfused).length),
    Weights: formatBytes(report.weightBytes),
    "Memory plan": formatBytes(planBytes),
    "Peak bandwidth": timing?.bytesPerSecond && formatCount(timing.bytesPerSecond, "B/s"),
  };
  replaceChildren(document.getElementById("totals"), Object.entries(totals).filter(([, value]) => value)
    .map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

drawHeader();
drawGraph();
drawTable();
drawCharts();
selection.listeners.push(drawDetails);
document.addEventListener("click", (event) => {
  const source = event.target.closest("[data-layer]");
  if (source) selection.set(layers[source.dataset.layer]);
});
if (layers.length > 0) selection.set(layers.find((layer) => layer.ms === longestMs) ?? layers[0]);
