"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

/** Strings among the children become text nodes, so nothing from a score is ever parsed as HTML. */
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const isolated = (text) => element("bdi", {}, text);

function onClick(selector, handle) {
  document.addEventListener("click", (event) => {
    const target = event.target.closest(selector);
    if (target) handle(target);
  });
}

one("nav").append(
  ...all("section").map((section) => element("a", { href: `#${section.id}` }, section.querySelector("h2").textContent)),
);

onClick(".save", (button) => {
  const svg = new XMLSerializer().serializeToString(button.closest("figure").querySelector("svg"));
  const href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`;
  element("a", { href, download: `${button.dataset.name}.svg` }).click();
});

// Playing

const SECONDS_PER_QUARTER = 0.6;
let audio = null;
let playing = null;

function stopPlaying() {
  if (!playing) return;
  playing.output.disconnect();
  playing.button.classList.remove("playing");
  clearTimeout(playing.timer);
  playing = null;
}

function sound(output, start, end, pitch) {
  const tone = new OscillatorNode(audio, { type: "triangle", frequency: 440 * 2 ** ((pitch - 69) / 12) });
  const envelope = new GainNode(audio, { gain: 0 });
  envelope.gain.setTargetAtTime(0.25, start, 0.004);
  envelope.gain.setTargetAtTime(0.06, start + 0.02, 0.35);
  envelope.gain.setTargetAtTime(0, Math.max(end - 0.04, start + 0.03), 0.02);
  tone.connect(envelope).connect(output);
  tone.start(start);
  tone.stop(end + 0.2);
}

onClick(".play", (button) => {
  const again = playing?.button === button;
  stopPlaying();
  if (again) return;
  audio ??= new AudioContext();
  audio.resume();
  let notes = button.dataset.sounds.split(" ").map((note) => note.split(",").map(Number));
  // A set of pitches has no order, so its notes pile up into a chord.
  if ("set" in button.dataset) notes = notes.map(([, , pitch], at) => [at / 3, (notes.length - at) / 3 + 1.5, pitch]);
  const output = new DynamicsCompressorNode(audio);
  output.connect(audio.destination);
  const now = audio.currentTime + 0.05;
  for (const [start, length, pitch] of notes) {
    sound(output, now + start * SECONDS_PER_QUARTER, now + (start + length) * SECONDS_PER_QUARTER, pitch);
  }
  const seconds = Math.max(...notes.map(([start, length]) => start + length)) * SECONDS_PER_QUARTER + 0.3;
  button.classList.add("playing");
  playing = { button, output, timer: setTimeout(stopPlaying, 1000 * seconds) };
});

// Pieces

const PAGE_OF_ROWS = 15;
const BARS_ACROSS = 64;
const OTHER_COLOUR = "#d4d0c6";

/** Without case or accents, so that "dvorak" finds Dvořák. */
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

function readPieces(data) {
  return data.rows.map(([row, title, file, label, predicted, confidence, key, bars, mixture, classes, strip, numbers]) => {
    const piece = { row, title, file, confidence, bars, mixture, classes, strip, numbers };
    Object.assign(piece, { label: data.labels[label], predicted: data.labels[predicted], key: data.keys[key] ?? "" });
    piece.scale = data.scales[Math.max(key, 0)];
    piece.wrong = Boolean(piece.label && piece.predicted) && label !== predicted;
    piece.topic = data.topics[mixture[0]] ?? "";
    piece.text = folded([title, file, piece.label, piece.key].join("\n"));
    return piece;
  });
}

function stripOfBars(piece, data) {
  const topics = [...piece.strip].map((code) => code.codePointAt(0) - data.firstCode);
  const counts = new Map();
  for (const topic of topics) if (topic >= 0) counts.set(topic, (counts.get(topic) ?? 0) + 1);
  const ranked = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
  // With more topics than colours, the colours go to this piece's own main topics.
  const colour = (topic) => data.colours[data.topics.length > data.colours.length ? ranked.indexOf(topic) : topic];
  const printed = typeof piece.numbers === "string" ? piece.numbers.split("|") : topics.map((_, at) => piece.numbers + at);

  const across = Math.ceil(topics.length / Math.ceil(topics.length / BARS_ACROSS));
  const strip = element("div", { className: "strip", style: `--across:${across}` });
  topics.forEach((topic, at) => {
    const style = topic < 0 ? "" : `background:${colour(topic) ?? OTHER_COLOUR}`;
    strip.append(element("i", { style, title: `Bar ${printed[at]}: ${data.topics[topic] ?? "nothing known"}` }));
  });
  const entry = (name, background) => element("span", {}, element("i", { className: "chip", style: `background:${background}` }), name);
  const key = ranked.filter(colour).map((topic) => entry(data.topics[topic], colour(topic)));
  if (key.length < ranked.length) key.push(entry("others", OTHER_COLOUR));
  const heading = `Bar by bar, the likeliest ${data.byKey ? "key" : "topic"}`;
  return [element("h4", {}, heading), strip, element("div", { className: "key small" }, ...key)];
}

function describePiece(piece, data) {
  const facts = [piece.label, piece.key && `${piece.key} (estimated)`, `${piece.bars} bar${piece.bars === 1 ? "" : "s"}`].filter(Boolean);
  const parts = [
    element("h3", {}, isolated(piece.title)),
    element("small", { className: "file" }, isolated(piece.file)),
    element("p", {}, ...facts.flatMap((fact, at) => [at ? " · " : "", isolated(fact)])),
  ];
  if (piece.predicted) {
    const label = element("b", { className: piece.wrong ? "telling" : "" }, isolated(piece.predicted));
    parts.push(element("p", {}, "Predicted: ", label, `, ${piece.confidence}%`));
  }
  const shares = piece.mixture.flatMap((value, at) => (at % 2 ? [] : `${data.topics[value]}: ${piece.mixture[at + 1]}%`));
  if (shares.length) parts.push(element("p", {}, shares.join(" · ")));
  if (piece.strip) parts.push(...stripOfBars(piece, data));
  const most = Math.max(...piece.classes, 1);
  const columns = piece.classes.flatMap((share, at) => [
    element("i", { style: `height:${(100 * share) / most}%`, title: `${share}%` }),
    element("small", {}, piece.scale[at]),
  ]);
  return [...parts, element("h4", {}, "Pitch classes, by duration"), element("div", { className: "histogram" }, ...columns)];
}

function browsePieces(data) {
  const pieces = readPieces(data);
  const byRow = new Map(pieces.map((piece) => [piece.row, piece]));
  const marks = all("#figure-map [data-row]");
  const collator = new Intl.Collator("en", { numeric: true });
  const columns = [
    ["title", "Title"],
    data.labelled && ["label", "Label"],
    data.predicted && ["predicted", "Predicted"],
    data.predicted && ["confidence", "Confidence", "n"],
    data.topics.length && !data.byKey && ["topic", "Main topic"],
    ["key", "Key"],
    ["bars", "Bars", "n"],
  ].filter(Boolean);
  let shown = PAGE_OF_ROWS;
  let selected = null;

  function cell(piece, name) {
    if (name === "title") return element("button", { className: "link", title: piece.file }, isolated(piece.title));
    if (name === "confidence") return piece.predicted && `${piece.confidence}%`;
    return element("bdi", { className: name === "predicted" && piece.wrong ? "telling" : "" }, piece[name]);
  }

  function list() {
    const terms = folded(one("#search").value).split(/\s+/);
    const onlyWrong = one("#mistakes")?.checked;
    const found = pieces.filter((piece) => (piece.wrong || !onlyWrong) && terms.every((term) => piece.text.includes(term)));
    const rows = found.slice(0, shown).map((piece) => {
      const cells = columns.map(([name, , className = ""]) => element("td", { className }, cell(piece, name)));
      const row = element("tr", { className: piece === selected ? "selected" : "" }, ...cells);
      row.dataset.row = piece.row;
      return row;
    });
    one("#piece-table tbody").replaceChildren(...rows);
    one("#count").textContent = `${found.length.toLocaleString("en")} of ${pieces.length.toLocaleString("en")} pieces`;
    one("#more").hidden = found.length <= shown;
    const kept = new Set(found.map((piece) => piece.row));
    for (const mark of marks) mark.classList.toggle("dim", !kept.has(Number(mark.dataset.row)));
  }

  function sortBy(name, heading) {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const each of all("#piece-table th")) each.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    pieces.sort((a, b) => direction * collator.compare(a[name], b[name]));
    list();
  }

  function select(piece) {
    selected = piece;
    one("#piece").replaceChildren(...describePiece(piece, data));
    for (const each of all("#pieces .selected")) each.classList.remove("selected");
    for (const each of all(`#pieces [data-row="${piece.row}"]`)) each.classList.add("selected");
  }

  const headings = columns.map(([name, title, className = ""]) => {
    const heading = element("th", { className, onclick: () => sortBy(name, heading) });
    heading.append(element("button", { className: "link" }, title));
    return heading;
  });
  one("#piece-table thead").append(element("tr", {}, ...headings));
  one("#pieces .controls").addEventListener("input", () => {
    shown = PAGE_OF_ROWS;
    list();
  });
  onClick("#more", () => {
    shown *= 4;
    list();
  });
  onClick("[data-row]", (target) => {
    select(byRow.get(Number(target.dataset.row)));
    one("#piece").scrollIntoView({ block: "nearest" });
  });
  one("#figure-map")?.addEventListener("pointerover", ({ target }) => {
    if (!target.dataset.row || target.firstChild) return;
    const piece = byRow.get(Number(target.dataset.row));
    target.appendChild(document.createElementNS(target.namespaceURI, "title")).textContent = `${piece.title}\n${piece.label}`;
  });
  list();
  select(byRow.get(Number(one(".topic [data-row]")?.dataset.row)) ?? pieces[0]);
}

if (one("#piece-data")) browsePieces(JSON.parse(one("#piece-data").textContent));
