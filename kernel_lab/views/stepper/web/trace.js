// The record that values.py sends, unpacked. An event is one lane's write of one value, or its
// load of one that the block did not write. A place is a scalar or a buffer.

export function unpackTrace(record) {
  const places = record.places.map((place) => ({ ...place, events: new Map() }));
  // `seen` counts the written values from 1.
  const written = [null];

  const steps = record.steps.map((step, number) => {
    const unpackTouch = (touch, eventOf) => {
      const [place, values] = [places[touch.place], touch.values.split(" ")];
      const [threads, elements] = [expand(touch.threads), expand(touch.elements)];
      const add = (at, more) => {
        const [thread, element, value] = [threads[at], elements[at], values[at]];
        const event = { step: number, noun: touch.noun, thread, place, element, value, ...more };
        const history = place.events.get(element) ?? place.events.set(element, []).get(element);
        const last = history.at(-1);
        if (event.isLoad && last?.isLoad && last.value === value) return last;
        history.push(event);
        return event;
      };
      return { place, threads, elements, events: threads.map((_, at) => eventOf(at, add)) };
    };
    const reads = step.reads.map((read) => {
      const seen = expand(read.seen);
      const isLoad = places[read.place].space === "global";
      return unpackTouch(read, (at, add) => written[seen[at]] ?? add(at, { isLoad, feeds: [] }));
    });
    const writes = step.writes.map((write) => {
      const feeds = write.feeds.map(([read, links]) => ({ read: reads[read], links }));
      return unpackTouch(write, (at, add) => (written[written.length] = add(at, { feeds, at })));
    });
    for (const [place, elements] of step.lost) {
      for (const element of expand(elements)) places[place].events.get(element).push({ step: number, isLoss: true });
    }
    return { ...step, active: expand(step.active), reads, writes };
  });
  return { ...record, places, steps };
}

/** The inverse of `_packed` in values.py. */
function expand(runs) {
  const numbers = [];
  for (let at = 0, number = 0; at < runs.length; at += 2) {
    for (let count = runs[at + 1]; count; count--) numbers.push((number += runs[at]));
  }
  return numbers;
}

/** The event whose value an element holds after a step. An input holds its value from the start. */
export function heldAfter(step, place, element) {
  const history = place.events.get(element) ?? [];
  const latest = history.findLast((event) => event.step <= step) ?? (history[0]?.isLoad ? history[0] : null);
  return latest?.isLoss ? null : latest;
}

function parentsOf({ feeds, at, thread }) {
  const linked = ({ read, links }) => {
    if (links) return expand(links[at]).map((position) => read.events[position]);
    read.byThread ??= new Map(read.threads.map((it, position) => [it, read.events[position]]));
    return read.byThread.get(thread) ?? [];
  };
  return [...new Set(feeds.flatMap(linked))];
}

/** A map from `last`, and from each event that led to it, to its parents. Parents come first. */
export function ancestry(last) {
  const [open, done] = [new Map(), new Map()];
  // A serial loop makes a chain that is too long for recursion.
  for (const stack = [last]; stack.length; ) {
    const event = stack.at(-1);
    if (open.has(event)) done.set(stack.pop(), open.get(event));
    else for (const parent of open.set(event, parentsOf(event)).get(event)) open.has(parent) || stack.push(parent);
  }
  return done;
}

/** Such as "s[1, 2]". A scalar has no index, and a local array has none for its thread. */
export function nameOfElement({ name, space, shape }, element) {
  const strideOf = (axis) => shape.slice(axis + 1).reduce((a, b) => a * b, 1);
  const index = shape.map((extent, axis) => {
    const position = Math.floor(element / strideOf(axis));
    return axis ? position % extent : position;
  });
  const own = index.slice(isRegister({ space }) ? 1 : 0);
  return own.length ? `${name}[${own.join(", ")}]` : name;
}

export const isRegister = ({ space }) => space === "scalar" || space === "local";

export function describeEvent({ place, element, value, isLoad, at, noun, thread, step }) {
  const verb = isLoad ? "loaded" : at === undefined ? "never written, and read" : "written";
  return `${nameOfElement(place, element)} = ${value}, ${verb} by ${noun} ${thread} in step ${step}`;
}

/** A value in few characters. A large number keeps its whole part, up to eight digits. */
export function abbreviated(text) {
  const number = Number(text);
  if (Number.isNaN(number)) return text;
  if ((Number.isInteger(number) || Math.abs(number) >= 100) && Math.abs(number) < 1e8) return String(Math.round(number));
  const forms = [4, 3, 2, 1].map((digits) => String(Number(number.toPrecision(digits))));
  const short = forms.flatMap((form) => [form, form.replace(/^(-?)0\./, "$1.")]);
  return short.find((form) => form.length <= 4) ?? number.toExponential(Math.abs(number) > 1 ? 2 : 0).replace("+", "");
}
