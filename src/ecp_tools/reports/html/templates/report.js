// Adds filtering, sorting, copying and the reading of points. Everything it shows is in the page already.
"use strict";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

// Filtering and sorting

const folded = (text) => text.normalize("NFKC").toLowerCase();
const byName = new Intl.Collator(undefined, { numeric: true }).compare;
const numberIn = (node, key) => (node.dataset[key] === "-" ? Number.MAX_VALUE : +node.dataset[key]);

function setUpControls(form) {
  const agents = all(".agent").map((node) => ({
    node,
    home: node.parentNode,
    name: node.querySelector("h3").textContent,
    group: node.closest(".agents").dataset.group,
    text: folded(all("h3, .explanation, bdi.key", node).map((part) => part.textContent).join("\n")),
  }));

  function filter() {
    const words = folded(form.elements.text.value).split(/\s+/);
    const matches = (text) => words.every((word) => text.includes(word));
    // An agent's name may be part of a tool's, so the rest is searched only if no name matches.
    const isName = agents.some(({ name }) => matches(folded(name)));
    const standing = form.elements.standing.value;
    for (const { node, name, text, group } of agents) {
      node.hidden = !matches(isName ? folded(name) : text) || ![group, ""].includes(standing);
    }
    for (const section of all(".agents")) {
      section.hidden = !section.querySelector(".agent:not([hidden])");
    }
    const shown = agents.filter(({ node }) => !node.hidden).length;
    const output = form.querySelector("output");
    output.value = shown < agents.length ? `${shown} of ${agents.length} agents` : "";
  }

  // Any order but the page's own makes one list of all sections.
  function sort() {
    const key = form.elements.order.value;
    const compare = (a, b) =>
      key === "name" ? byName(a.name, b.name) : numberIn(a.node, key) - numberIn(b.node, key);
    for (const { node, home } of [...agents].sort(compare)) {
      (key === "rank" ? home : agents[0].home).append(node);
    }
    document.body.classList.toggle("sorted", key !== "rank");
    filter();
  }

  form.addEventListener("submit", (event) => event.preventDefault());
  form.elements.text.addEventListener("input", filter);
  form.elements.standing.addEventListener("change", filter);
  form.elements.order.addEventListener("change", sort);
  form.reset(); // a reload may have restored its values
  form.hidden = false;
}

// Copying settings

function setUpCopying(settings) {
  const lines = settings.querySelector("pre");
  const button = element("button", "Copy");
  lines.before(button);
  // Unlike navigator.clipboard, this works where a CI system serves the page without HTTPS.
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(lines);
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  // The file may lack a line break at its end, and a browser would drop ours.
  document.addEventListener("copy", (event) => {
    if (getSelection().toString().trim() !== lines.textContent.trim()) return;
    event.clipboardData.setData("text/plain", `\n${lines.textContent.trim()}\n`);
    event.preventDefault();
  });
}

// Reading points. A chart is a slider over the rows of its agent's table.

const readout = element("div", "", "readout");
const isPinned = () => readout.isConnected && readout.matches(".pinned");
const tableOf = (plot) => plot.closest(".agent").querySelector(".points table");
const rowsOf = (plot) => [...tableOf(plot).tBodies[0].rows];

function hidePoint() {
  readout.remove();
  all(".cursor").forEach((cursor) => cursor.remove());
}

function traceOf(id, canLink) {
  const address = document.body.dataset.traceUrl;
  if (!(address && canLink)) return id;
  const href = address.replaceAll("{trace_id}", encodeURIComponent(id));
  return Object.assign(element("a", id), { href, target: "_blank", rel: "noreferrer" });
}

function examplesOf(plot, position) {
  const data = plot.closest(".agent").querySelector("script");
  if (!data) return [];
  const { headings, tasks, points } = (data.parsed ??= JSON.parse(data.textContent));
  const [heading, ...examples] = points[position][plot.parentNode.dataset.chart];
  const list = element("ol");
  for (const [task, value] of examples) {
    const [ids, traceId, canLink] = tasks[task];
    const item = list.appendChild(element("li"));
    item.append(element("b", value && `${value} `), ids);
    if (traceId) item.append(", trace ", traceOf(traceId, canLink));
  }
  return examples.length ? [element("p", `${headings[heading]}:`), list] : [];
}

// Below the chart if the screen has room there, or else above it, and never off the screen.
function placeReadout(plot) {
  const figure = plot.parentNode.getBoundingClientRect();
  const [height, screen] = [readout.offsetHeight, document.documentElement.clientHeight];
  const top = figure.bottom + height <= screen ? figure.bottom : figure.top - height;
  readout.style.top = `${Math.max(0, Math.min(top, screen - height)) - figure.top}px`;
}

function showPoint(plot, index, shouldPin) {
  const rows = rowsOf(plot);
  const position = Math.max(0, Math.min(rows.length - 1, index));
  const { cells, dataset } = rows[position];
  const titles = tableOf(plot).tHead.rows[0].cells;
  const { column, columns } = plot.parentNode.dataset;
  const own = Array.from({ length: +columns }, (_, offset) => +column + offset);
  const pairs = [0, ...own, 1].map((at) => [
    (titles[at].querySelector("bdi") ?? titles[at]).textContent,
    cells[at].textContent,
  ]);
  const [values, close] = [element("dl"), element("button", "Close")];
  values.append(...pairs.flatMap(([term, value]) => [element("dt", term), element("dd", value)]));
  close.addEventListener("click", dismissPoint);
  const examples = examplesOf(plot, position);

  hidePoint();
  readout.replaceChildren(values, ...examples, close, element("small", "Click to pin."));
  readout.classList.toggle("right", parseFloat(dataset.x) > 50);
  readout.classList.toggle("pinned", shouldPin);
  plot.after(readout);
  placeReadout(plot);
  for (const each of all(".plot", plot.closest(".charts"))) {
    each.appendChild(element("span", "", "cursor")).style.left = dataset.x;
  }
  const spoken = [...pairs.map((pair) => pair.join(": ")), ...examples.map((each) => each.innerText)];
  plot.setAttribute("aria-valuemax", rows.length - 1);
  plot.setAttribute("aria-valuenow", position);
  plot.setAttribute("aria-valuetext", spoken.join("; "));
}

function dismissPoint() {
  if (readout.contains(document.activeElement)) readout.previousElementSibling.focus();
  hidePoint();
}

function pointAt(plot, clientX) {
  const box = plot.getBoundingClientRect();
  const x = (100 * (clientX - box.left)) / box.width;
  const distances = rowsOf(plot).map((row) => Math.abs(parseFloat(row.dataset.x) - x));
  return distances.indexOf(Math.min(...distances));
}

const STEPS = {
  ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -Infinity, End: Infinity,
};
const currentPoint = (plot) => +(plot.getAttribute("aria-valuenow") ?? Number.MAX_SAFE_INTEGER);

function onPlot(type, handle) {
  document.addEventListener(type, (event) => {
    const plot = event.target.closest?.(".plot");
    if (plot) handle(plot, event);
  });
}

function setUpCharts() {
  for (const plot of all(".plot")) {
    plot.tabIndex = 0;
    plot.setAttribute("role", "slider");
  }
  onPlot("click", (plot, event) => showPoint(plot, pointAt(plot, event.clientX), true));
  // A finger cannot hover, so what it drags to stays.
  onPlot("pointermove", (plot, event) => {
    const isFinger = event.pointerType === "touch";
    if (isFinger || !isPinned()) showPoint(plot, pointAt(plot, event.clientX), isFinger);
  });
  onPlot("pointerout", () => isPinned() || hidePoint());
  onPlot("pointercancel", hidePoint); // the finger meant to scroll

  function showByKeyboard(plot, step) {
    plot.parentNode.scrollIntoView({ block: "nearest" });
    showPoint(plot, currentPoint(plot) + step, true);
  }
  onPlot("focusin", (plot) => plot.matches(":focus-visible") && showByKeyboard(plot, 0));
  onPlot("keydown", (plot, event) => {
    if (event.key in STEPS && !event.altKey && !event.metaKey) {
      event.preventDefault();
      showByKeyboard(plot, STEPS[event.key]);
    }
  });

  for (const type of ["pointerdown", "focusin"]) {
    document.addEventListener(type, ({ target }) => target.closest?.(".plot, .readout") || hidePoint());
  }
  document.addEventListener("keydown", (event) => event.key === "Escape" && dismissPoint());
}

all(".controls").forEach(setUpControls);
all(".settings").forEach(setUpCopying);
setUpCharts();
document.getElementById(location.hash.slice(1))?.setAttribute("open", "");
