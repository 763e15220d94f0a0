// Text from the program only ever becomes text nodes. The SVG was escaped when it was drawn.
"use strict";

const byId = (id) => document.getElementById(id);
const steps = JSON.parse(byId("data").textContent);
const [text, canvas, search] = ["text", "canvas", "search"].map(byId);
const view = { x: 0, y: 0, scale: 1 }; // the point of the drawing in the middle of the canvas
let step, svg, opNames, rows, nodes, matches, nextMatch;

function element(tag, content, className = "") {
  return Object.assign(document.createElement(tag), { textContent: content, className });
}

function unmark(...classes) {
  for (const name of classes) {
    for (const marked of document.querySelectorAll(`main .${name}`)) marked.classList.remove(name);
  }
}

function mark(id, name) {
  rows.get(id)?.classList.add(name);
  nodes.get(id)?.classList.add(name);
}

// Panning and zooming.

function look(changes = {}) {
  Object.assign(view, changes);
  const [width, height] = [canvas.clientWidth / view.scale, canvas.clientHeight / view.scale];
  svg.setAttribute("viewBox", `${view.x - width / 2} ${view.y - height / 2} ${width} ${height}`);
}

function fit() {
  const [width, height] = ["width", "height"].map((name) => Number(svg.getAttribute(name)));
  look({ x: width / 2, y: height / 2, scale: Math.min(canvas.clientWidth / width, canvas.clientHeight / height, 1.3) });
}

function fromMiddle(x, y) {
  const frame = canvas.getBoundingClientRect();
  return [x - frame.left - frame.width / 2, y - frame.top - frame.height / 2];
}

function zoom(factor, [dx, dy] = [0, 0]) {
  const scale = Math.min(Math.max(view.scale * factor, 0.001), 4);
  const shift = 1 / view.scale - 1 / scale;
  look({ x: view.x + dx * shift, y: view.y + dy * shift, scale });
}

function pan(dx, dy) {
  look({ x: view.x + dx / view.scale, y: view.y + dy / view.scale });
}

function reveal(node) {
  look({ scale: Math.max(view.scale, 0.9) });
  const box = node.getBoundingClientRect();
  const [dx, dy] = fromMiddle(box.left + box.width / 2, box.top + box.height / 2);
  if (Math.abs(dx) > (canvas.clientWidth - box.width) / 2 || Math.abs(dy) > canvas.clientHeight * 0.45) pan(dx, dy);
}

function revealRow(row) {
  const top = row.getBoundingClientRect().top - text.getBoundingClientRect().top;
  if (top < 0 || top > text.clientHeight - 20) text.scrollTop += top - text.clientHeight / 2;
}

// Definitions and uses.

function withParents(ids) {
  const found = new Set(ids);
  for (const id of found) if (id in step.parents) found.add(step.parents[id]);
  return found;
}

function select(id) {
  unmark("selected", "definition", "user");
  canvas.classList.toggle("focused", id !== null);
  if (id === null) return;
  const users = Object.keys(step.reads).map(Number).filter((user) => step.reads[user].includes(id));
  mark(id, "selected");
  for (const source of step.reads[id]) mark(source, "definition");
  for (const user of users) mark(user, "user");
  const around = withParents([id]); // an edge from outside a region ends at the op that has the region
  for (const edge of svg.querySelectorAll(".edge")) {
    const [source, target] = [Number(edge.dataset.source), Number(edge.dataset.target)];
    if (source === (step.homes[id] ?? id)) edge.classList.add("user");
    else if (around.has(target) && step.reads[id].includes(source)) edge.classList.add("definition");
  }
  const node = nodes.get(id) ?? nodes.get(users[0]); // a constant is written in its users
  if (node) reveal(node);
  if (rows.has(id)) revealRow(rows.get(id));
}

function find() {
  unmark("match");
  const query = search.value.trim();
  const escaped = query.replace(/[^\w\s]/g, "\\$&");
  const pattern = new RegExp(/^%\w+$/.test(query) ? `${escaped}\\b` : escaped, "i"); // %1 is not %12
  const holds = (id) => [rows.get(id).textContent, opNames.get(id)].some((words) => pattern.test(words));
  matches = query ? [...rows.keys()].filter(holds) : [];
  nextMatch = 0;
  for (const id of matches) mark(id, "match");
  byId("found").textContent = query && `${matches.length} found`;
}

// Steps.

const FULL_OP = /^(.*?= ")([^"]*)(.*)$/s;
const COMPACT_OP = /^([^(]*?)([\w.]+)(\(.*)$/s;

function makeRow([line, id, change]) {
  const row = element("div", "", change);
  const [, before, name, after] = line.match(byId("full").checked ? FULL_OP : COMPACT_OP) ?? [line, line, "", ""];
  row.append(before, element("b", name), after);
  if (id !== null) rows.set((row.dataset.id = id), row);
  return row;
}

function showText() {
  rows = new Map();
  text.replaceChildren();
  for (const line of byId("full").checked ? step.lines : step.compact) text.append(makeRow(line));
}

function switchForm() {
  const selected = text.querySelector(".selected")?.dataset.id;
  showText();
  find();
  select(selected === undefined ? null : Number(selected));
}

function show(index) {
  step = steps[index];
  opNames = new Map(step.lines.map(([line, id]) => [id, line.match(FULL_OP)?.[2] ?? ""]));
  showText();
  canvas.innerHTML = step.svg;
  svg = canvas.querySelector("svg");
  nodes = new Map([...svg.querySelectorAll("[data-id]")].map((node) => [Number(node.dataset.id), node]));
  for (const [id, home] of Object.entries(step.homes)) nodes.set(Number(id), nodes.get(home)); // weights share a node
  const changed = step.lines.filter((line) => line[2]);
  for (const [, id, change] of changed) {
    nodes.get(id)?.classList.add(change);
    const sign = `<circle cx="1" cy="1" r="6"/><text class="sign" x="1" y="4.5">${change === "added" ? "+" : "~"}</text>`;
    nodes.get(id)?.insertAdjacentHTML("beforeend", sign);
  }
  const counts = ["added", "changed", "erased"].flatMap((change) => {
    const count = changed.filter((line) => line[2] === change).length;
    return count ? [element("span", `${count} ${change}`, change)] : [];
  });
  byId("changes").replaceChildren(`${step.lines.filter((line) => line[1] !== null).length} ops`, ...(index && !counts.length ? [", no change"] : counts));
  [...byId("steps").children].forEach((button, position) => button.setAttribute("aria-current", position === index));
  select(null);
  find();
  fit();
  text.scrollTop = 0;
  const firstChange = text.querySelector(".added, .changed, .erased");
  if (firstChange) revealRow(firstChange);
  if (view.scale < 0.55) {
    // Too small to read: start at the first change, or else at the first op.
    const start = svg.querySelector(".added, .changed") ?? svg.querySelector(".node.op") ?? svg.querySelector(".node");
    look({ scale: 0.9 });
    const box = start.getBoundingClientRect();
    const [dx, dy] = fromMiddle(box.left + box.width / 2, box.top);
    pan(dx, dy + canvas.clientHeight / 3);
  }
}

// Events.

const idAt = (event) => (event.target.closest("[data-id]") ? Number(event.target.closest("[data-id]").dataset.id) : null);
let dragged = 0;

for (const [index, { name }] of steps.length > 1 ? steps.entries() : []) {
  byId("steps").append(Object.assign(element("button", name), { onclick: () => show(index) }));
}
text.onclick = (event) => getSelection().isCollapsed && select(idAt(event));
canvas.onclick = (event) => dragged < 5 && select(idAt(event));
canvas.onpointerdown = (down) => {
  let last = down;
  dragged = 0;
  window.onpointermove = (event) => {
    const [dx, dy] = [last.clientX - event.clientX, last.clientY - event.clientY];
    dragged += Math.abs(dx) + Math.abs(dy);
    last = event;
    pan(dx, dy);
  };
};
window.onpointerup = window.onpointercancel = () => (window.onpointermove = null);
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const unit = event.deltaMode ? 30 : 1;
  if (!event.ctrlKey && !event.metaKey) return pan(event.deltaX * unit, event.deltaY * unit);
  zoom(Math.exp(Math.min(Math.max(-event.deltaY * unit, -25), 25) / 100), fromMiddle(event.clientX, event.clientY));
});
byId("in").onclick = () => zoom(1.4);
byId("out").onclick = () => zoom(1 / 1.4);
byId("fit").onclick = fit;
byId("full").onchange = switchForm;
search.oninput = find;
search.onkeydown = (event) => {
  if (event.key !== "Enter" || !matches.length) return;
  byId("found").textContent = `${nextMatch + 1} of ${matches.length}`;
  select(matches[nextMatch]);
  nextMatch = (nextMatch + 1) % matches.length;
};
document.onkeydown = (event) => {
  if (event.key === "Escape") select(null);
  if (event.target === search || event.altKey || event.ctrlKey || event.metaKey) return;
  const index = steps.indexOf(step) + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? NaN);
  if (index in steps) show(index);
  if (event.key === "/") {
    event.preventDefault();
    search.select();
  }
};
show(0);
new ResizeObserver(() => look()).observe(canvas);
