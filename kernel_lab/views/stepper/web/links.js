// Which lines are relatives. A line of IR, of source or of assembly shows a `node` of the IR, which
// knows the nodes of earlier stages that it was made from. A line's `origin` has the `user`'s line.

const sameUser = (a, b) => Boolean(a.origin) && a.origin.user === b.origin?.user;
// A line that calls a helper stands for the helper's lines in that call.
const covers = (a, b) => sameUser(a, b) || Boolean(b.origin?.callers.includes(a.origin?.user));

/** The node itself, and all that it was made from. */
function ancestorsOf(node) {
  return (node.ancestors ??= new Set([node, ...node.parents.flatMap((parent) => [...ancestorsOf(parent)])]));
}

function relativesOf(line, { lines }) {
  if (lines[line.number - 1] === line) return [line];
  if (line.node) {
    const isRelated = (other) =>
      other.node ? ancestorsOf(other.node).has(line.node) || ancestorsOf(line.node).has(other.node) : sameUser(line, other);
    return lines.filter(isRelated);
  }
  // A line of Python lights what does its work, and the loops and indices only if nothing does.
  const covered = lines.filter((other) => covers(line, other));
  const working = covered.filter((other) => !other.isScaffolding);
  return working.length ? working : covered;
}

/** The lines of a listing that any of the `picked` came from, or led to. */
export const closest = (picked, listing) => new Set(picked.flatMap((line) => relativesOf(line, listing)));

/** Light up the relatives within `root`. What else stems from a picked line of Python gets a bar. */
export function lightUp(root, picked) {
  const strong = new Map();
  for (const element of root.querySelectorAll(".kl-line")) {
    const { line } = element;
    if (!strong.has(line.listing)) strong.set(line.listing, closest(picked, line.listing));
    const isKin = (other) => (!other.node && covers(other, line)) || (!line.node && covers(line, other));
    element.classList.toggle("kl-lit", strong.get(line.listing).has(line));
    element.classList.toggle("kl-kin", picked.some(isKin));
  }
}
