"use strict";
// Lays out a rule's cases when they are asked for. Data only ever becomes text, never markup.
const CASES_AT_ONCE = 100;
const ORDER = ["new", "known", "error", "not-run", "inconclusive", "observed", "pass", "unsupported"];

function printable(text) {
  return String(text).replace(/[^\P{C}\n\t]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: printable(text) });
}

function link(kind, id, text) {
  return Object.assign(element("a", "", text), { href: `#${kind}-${encodeURI(printable(id))}` });
}

function stateOf(result) {
  if (!["fail", "hang", "crash"].includes(result.verdict)) return result.verdict;
  return result.known ? "known" : "new";
}

function outline(value, indent = "") {
  const isLeaf = (item) => item === null || typeof item !== "object";
  return Object.entries(value).flatMap(([key, item]) => {
    const label = Array.isArray(value) ? `${indent}-` : `${indent}${key}:`;
    if (isLeaf(item)) return `${label} ${String(item).replaceAll("\n", `\n${indent}  `)}`;
    if (Array.isArray(value) && Object.values(item).every(isLeaf)) {
      return `${label} ${Object.entries(item).map((pair) => pair.join("=")).join(" ")}`;
    }
    return [label, ...outline(item, `${indent}  `)];
  });
}

function addCopyButton(block, title) {
  const button = element("button", "", title);
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(block.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected: press Ctrl-C";
    }
    setTimeout(() => (button.textContent = title), 2000);
  });
  block.classList.contains("long") ? block.before(button) : block.after(button);
}

function addSaveLink(block, name) {
  const href = URL.createObjectURL(new Blob([block.textContent], { type: "text/plain" }));
  block.before(Object.assign(element("a", "save", `Save ${name}`), { href, download: name }));
}

function caseRow(result) {
  const { id, rule, verdict, params, evidence: { replay, ...evidence } = {}, ...rest } = result;
  const row = element("details", "case");
  const summary = row.appendChild(element("summary", ""));
  summary.append(
    element("span", `badge ${stateOf(result)}`, result.known ? `${verdict}, known` : verdict),
    element("code", "", id.startsWith(`${rule}/`) ? id.slice(rule.length + 1) : id),
    element("small", "", [result.observed, result.message].filter(Boolean).join(". ").slice(0, 400)),
  );
  const fill = () => {
    if (replay) {
      const command = element("pre", "replay", String(replay).replaceAll("\n", "\\n"));
      addCopyButton(row.appendChild(command), "Copy command");
    }
    row.append(element("pre", "", outline({ id, ...rest, ...evidence }).join("\n")));
    const links = row.appendChild(element("p", "links"));
    links.append(link("case", id, "Link to this case"));
    if (["new", "known", "error"].includes(stateOf(result))) links.append(link("failure", id, "Its cause"));
  };
  row.addEventListener("toggle", fill, { once: true });
  return row;
}

// Returns a function that gives a case's row, showing more rows if it must.
function showCases(place, results) {
  const waiting = [...results].sort((a, b) => ORDER.indexOf(stateOf(a)) - ORDER.indexOf(stateOf(b)));
  const more = element("button", "");
  const shown = new Map();
  const extend = () => {
    const rows = waiting.splice(0, CASES_AT_ONCE).map((result) => shown.set(result, caseRow(result)).get(result));
    more.before(...rows);
    more.textContent = `Show more (${waiting.length} left)`;
    more.hidden = !waiting.length;
    return rows;
  };
  more.addEventListener("click", () => extend()[0].firstChild.focus());
  place.replaceChildren(more);
  extend();
  return (result) => {
    while (waiting.includes(result)) extend();
    return shown.get(result);
  };
}
