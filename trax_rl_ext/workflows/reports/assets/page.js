// Draws the curves. The numbers and the tables are already in the page.
"use strict";

const view = { hidden: new Set(), hasBands: true };
const redrawers = [];
const all = (selector) => [...document.querySelectorAll(selector)];

async function unpack(id) {
  const binary = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
  const source = new ReadableStream({
    start(controller) {
      controller.enqueue(bytes);
      controller.close();
    },
  });
  const reader = source.pipeThrough(new DecompressionStream("gzip")).getReader();
  const decoder = new TextDecoder();
  let text = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    text += decoder.decode(part.value, { stream: true });
  }
  return text;
}

// Plotly reads some tags, links among them, in any text that it is given.
function asPlainText(name) {
  return name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function describePoint(curve, variant, i) {
  const figure = (x) => x?.toLocaleString("en", { maximumSignificantDigits: 4 });
  const band = curve.low[i] === null ? "" : ` (${figure(curve.low[i])} to ${figure(curve.high[i])})`;
  const runs = curve.n_runs[i] === 1 ? "1 run" : `${curve.n_runs[i]} runs`;
  return [
    `<b>${variant.letter}</b> ${asPlainText(variant.label)}`,
    `<b>${figure(curve.mean[i])}</b>${band}`,
    `${runs} at ${curve.n_interactions[i].toLocaleString("en")} interactions`,
  ].join("<br>");
}

function bandOf(curve, { color }) {
  const x = [];
  const y = [];
  let stretch = [];
  // One outline for each stretch that has a band, so that none is drawn across a gap.
  for (let i = 0; i <= curve.low.length; i++) {
    if (Number.isFinite(curve.low[i]) && Number.isFinite(curve.high[i])) {
      stretch.push(i);
    } else if (stretch.length) {
      const back = [...stretch].reverse();
      x.push(...[...stretch, ...back].map((j) => curve.n_interactions[j]), null);
      y.push(...stretch.map((j) => curve.high[j]), ...back.map((j) => curve.low[j]), null);
      stretch = [];
    }
  }
  return { name: "band", x, y, mode: "none", fill: "toself", fillcolor: `${color}26`, hoverinfo: "skip" };
}

function linesOf(curve, variant) {
  const { color } = variant;
  const x = curve.n_interactions;
  const nRuns = Math.max(...curve.n_runs);
  const isWhole = curve.n_runs.map((count) => count === nRuns);
  const isSparse = x.length <= 3;
  const dotted = {
    name: "mean",
    x,
    y: curve.mean,
    mode: isSparse ? "lines+markers" : "lines",
    line: { color, width: 1.5, dash: "dot" },
    marker: { color, size: 8 },
    text: x.map((_, i) => describePoint(curve, variant, i)),
    hoverinfo: "text",
    // A band around a single point would have no width.
    error_y: {
      visible: isSparse && view.hasBands,
      array: curve.high.map((high, i) => (high === null ? null : high - curve.mean[i])),
      color,
      thickness: 1.5,
    },
  };
  const y = curve.mean.map((mean, i) => (isWhole[i] ? mean : null));
  return [dotted, { name: "whole", x, y, mode: "lines", line: { color, width: 2 }, hoverinfo: "skip" }];
}

// A band from two runs can be so wide that it would flatten every line.
function rangeOf(curves) {
  const extremes = (values) => values.filter(Number.isFinite).reduce(
    ([low, high], x) => [Math.min(low, x), Math.max(high, x)], [Infinity, -Infinity]);
  const [low, high] = extremes(curves.flatMap((curve) => curve.mean));
  if (!(low < high) || curves.every((curve) => curve.mean.length <= 3)) return undefined;
  const [bandLow, bandHigh] = extremes(view.hasBands ? curves.flatMap((c) => [...c.low, ...c.high]) : []);
  const span = high - low;
  return [
    Math.max(Math.min(low, bandLow), low - span / 2) - span / 25,
    Math.min(Math.max(high, bandHigh), high + span / 2) + span / 25,
  ];
}

function plot(element, traces, xaxis, yaxis, showlegend = false) {
  const style = getComputedStyle(document.body);
  const color = (name) => style.getPropertyValue(name);
  const axis = { gridcolor: color("--line"), zeroline: false, automargin: true };
  const layout = {
    margin: { l: 48, r: 12, t: 8, b: 44 },
    font: { family: style.fontFamily, size: 12, color: color("--muted") },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    showlegend,
    legend: { orientation: "h", y: 1, yanchor: "bottom" },
    hovermode: "closest",
    hoverlabel: { bgcolor: color("--page"), font: { color: color("--text") }, align: "left" },
    // On a touch screen, dragging must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, exponentformat: "e", ...yaxis },
  };
  const config = { displayModeBar: false, responsive: true, doubleClick: "reset", showTips: false };
  Plotly.newPlot(element, traces, layout, config);
}

function draw(element, chart, variants) {
  const curves = chart.curves.filter((curve) => !view.hidden.has(curve.variant));
  const bands = view.hasBands ? curves.map((curve) => bandOf(curve, variants[curve.variant])) : [];
  const lines = curves.flatMap((curve) => linesOf(curve, variants[curve.variant]));
  const xaxis = { title: { text: "Interactions", standoff: 8 }, rangemode: "tozero" };
  plot(element, [...bands, ...lines], xaxis, { range: rangeOf(curves) });
}

function place(container, charts, captionOf, drawOne) {
  // All are placed before any is drawn, since each takes the width that it finds.
  const drawers = charts.map((chart) => {
    const figure = container.appendChild(document.createElement("figure"));
    figure.appendChild(document.createElement("figcaption")).textContent = captionOf(chart);
    const element = figure.appendChild(document.createElement("div"));
    return () => drawOne(element, chart);
  });
  redrawers.push(...drawers);
  drawers.forEach((drawer) => drawer());
}

function fill(container, { charts, variants }) {
  const drawOne = (element, chart) => draw(element, chart, variants);
  place(container, charts[container.dataset.tag], (chart) => chart.environment, drawOne);
}

function fillSearch(container, { searches }) {
  const drawOne = (element, { traces, xaxis, yaxis }) => plot(element, traces, xaxis, yaxis, true);
  place(container, searches[container.dataset.search], (chart) => chart.caption, drawOne);
}

function redraw() {
  for (const button of all("[data-variant]")) {
    button.setAttribute("aria-pressed", !view.hidden.has(Number(button.dataset.variant)));
  }
  for (const button of all("[data-bands]")) button.setAttribute("aria-pressed", view.hasBands);
  redrawers.forEach((drawer) => drawer());
}

function onClick(selector, change) {
  for (const button of all(selector)) {
    button.addEventListener("click", () => {
      change(button);
      redraw();
    });
  }
}

async function start() {
  const data = JSON.parse(await unpack("packed-data"));
  const library = document.createElement("script");
  library.textContent = await unpack("packed-plotly");
  document.head.appendChild(library);

  for (const container of all("[data-search]")) fillSearch(container, data);
  for (const container of all("#curves .charts")) fill(container, data);
  for (const metric of all(".metric")) {
    const container = metric.querySelector(".charts");
    const show = () => metric.open && !container.children.length && fill(container, data);
    metric.addEventListener("toggle", show);
    show();
  }
  onClick("[data-variant]", (button) => {
    const variant = Number(button.dataset.variant);
    if (!view.hidden.delete(variant)) view.hidden.add(variant);
  });
  onClick("[data-all]", () => (view.hidden = new Set(view.hidden.size ? [] : data.variants.keys())));
  onClick("[data-bands]", () => (view.hasBands = !view.hasBands));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  document.getElementById("filter")?.addEventListener("input", ({ target }) => {
    for (const metric of all(".metric")) {
      const tag = metric.querySelector("summary").textContent;
      metric.hidden = !tag.toLowerCase().includes(target.value.toLowerCase());
    }
  });
  document.body.dataset.ready = "";
}

start();
