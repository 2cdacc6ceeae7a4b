// Aligning two listings, and two lines.

import { tokenize } from "./syntax.js";

const MAX_CELLS = 250_000;
const MAX_LIKENESSES = 5_000;

/** Indentation and axis numbers shift when anything near them does, so they do not count. */
export const essence = (text) => text.trim().replace(/\b(i[SBTVUR])\d+/g, "$1");

/** The pairs `[i, j]`, in order, with the greatest sum of `score(i, j)`. */
function bestPairs(n, m, score) {
  if (!n || !m || n * m > MAX_CELLS) return [];
  const best = new Float32Array((n + 1) * (m + 1));
  const at = (i, j) => i * (m + 1) + j;
  for (let i = n - 1; i >= 0; i--) {
    for (let j = m - 1; j >= 0; j--) {
      const paired = best[at(i + 1, j + 1)] + score(i, j);
      best[at(i, j)] = Math.max(paired, best[at(i + 1, j)], best[at(i, j + 1)]);
    }
  }
  const pairs = [];
  for (let i = 0, j = 0; i < n && j < m; ) {
    const value = score(i, j);
    if (value && best[at(i, j)] === Math.fround(best[at(i + 1, j + 1)] + value)) {
      pairs.push([i++, j++]);
    } else if (best[at(i, j)] === best[at(i + 1, j)]) i++;
    else j++;
  }
  return pairs;
}

/** Equal items of two lists. Long lists are cut first, at an item that each has once. */
export function common(a, b) {
  const pairs = [];
  const pending = [[0, a.length, 0, b.length]];
  while (pending.length) {
    let [i, iEnd, j, jEnd] = pending.pop();
    while (i < iEnd && j < jEnd && a[i] === b[j]) pairs.push([i++, j++]);
    while (i < iEnd && j < jEnd && a[iEnd - 1] === b[jEnd - 1]) pairs.push([--iEnd, --jEnd]);
    const [left, right] = [a.slice(i, iEnd), b.slice(j, jEnd)];
    if (left.length * right.length <= MAX_CELLS) {
      const found = bestPairs(left.length, right.length, (x, y) => +(left[x] === right[y]));
      for (const [x, y] of found) pairs.push([i + x, j + y]);
      continue;
    }
    const [inLeft, inRight] = [singles(left), singles(right)];
    const anchors = [...inLeft].filter(([item, x]) => x >= 0 && inRight.get(item) >= 0);
    if (!anchors.length) continue;
    const [item, x] = anchors[anchors.length >> 1];
    const y = inRight.get(item);
    pending.push([i, i + x, j, j + y], [i + x, iEnd, j + y, jEnd]);
  }
  return pairs.sort((p, q) => p[0] - q[0]);
}

function singles(items) {
  const positions = new Map();
  items.forEach((item, at) => positions.set(item, positions.has(item) ? -1 : at));
  return positions;
}

/** The list of passes needs these for its counts, so a step finds them already made. */
export function equalLines(before, after) {
  if (before.language !== after.language) return [];
  const keys = (listing) => listing.lines.map((line) => line.essence);
  after.equals ??= new Map();
  if (!after.equals.has(before)) after.equals.set(before, common(keys(before), keys(after)));
  return after.equals.get(before);
}

/** Rows `{left, right, kind}`, of the kinds "same", "edited" (a like pair) and "replaced". */
export function align(before, after) {
  const similar = (a, b) => {
    if (!a.length || !b.length || a.length * b.length > MAX_LIKENESSES) return [];
    const [left, right] = [a.map(vocabulary), b.map(vocabulary)];
    return bestPairs(a.length, b.length, (i, j) => likeness(left[i], right[j]));
  };
  const edits = (a, b) => weave(a, b, similar(a, b), "edited", (x, y) => zip(x, y, "replaced"));
  return weave(before.lines, after.lines, equalLines(before, after), "same", edits);
}

/** A row for each pair, and `between(a, b)` for the lines that lie between pairs. */
function weave(a, b, pairs, kind, between) {
  let [i, j] = [0, 0];
  return [...pairs, [a.length, b.length]].flatMap(([x, y]) => {
    const rows = x > i || y > j ? between(a.slice(i, x), b.slice(j, y)) : [];
    [i, j] = [x + 1, y + 1];
    return x < a.length ? [...rows, { left: a[x], right: b[y], kind }] : rows;
  });
}

function zip(a, b, kind) {
  const length = Math.max(a.length, b.length);
  return Array.from({ length }, (_, at) => ({ left: a[at], right: b[at], kind }));
}

const vocabulary = (line) => new Set(line.essence.match(/\w+/g));

function likeness(a, b) {
  let shared = 0;
  for (const word of a) shared += b.has(word);
  const [[first], [other]] = [a, b];
  const score = (2 * shared) / (a.size + b.size) + (first === other ? 0.25 : 0);
  return score > 0.5 ? score : 0;
}

/** For each of two lines, the positions of the tokens that the other lacks. */
export function changedTokens(left, right) {
  const sides = [left, right].map((line) =>
    tokenize(line.text.trim(), line.language).map(([text]) => essence(text)),
  );
  const kept = common(...sides);
  return sides.map((tokens, side) => {
    const changed = new Set(tokens.keys());
    for (const pair of kept) changed.delete(pair[side]);
    tokens.forEach((text, at) => {
      if (text) return;
      if (changed.has(at - 1) && changed.has(at + 1)) changed.add(at);
      else changed.delete(at);
    });
    return changed;
  });
}
