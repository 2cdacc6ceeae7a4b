// One contender's turn: its inputs are made, its answer is checked, and only then is it timed.

import { withCall } from "./player.js";
import { fillBuffer } from "./seeds.js";

// A browser may round timestamps to 100 µs, so a span repeats the call until it is 200 times that.
const SPAN_SECONDS = 0.02;
const [SPANS, MAX_SECONDS, MAX_DISPATCHES] = [7, 2, 8192];
const HOST_CLOCK = "by the page's clock, which includes the cost of a submission";

const BITS = new DataView(new ArrayBuffer(4));
// How to read an element of each dtype that a buffer can have.
const DECODERS = {
  float32: (view, at) => view.getFloat32(at, true),
  int32: (view, at) => view.getInt32(at, true),
  uint32: (view, at) => view.getUint32(at, true),
  bfloat16: (view, at) => (BITS.setUint32(0, view.getUint16(at, true) << 16), BITS.getFloat32(0)),
  float16: (view, at) => {
    const bits = view.getUint16(at, true);
    const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, (bits & 1023) / 1024];
    if (exponent === 31) return fraction ? NaN : sign * Infinity;
    return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
  },
};

/** Promises `{status, note}`, with `median` and `spread` in seconds if the status is "ok". */
export async function measure(device, { plan, refusal }, { inputs, samples }, signal, say) {
  if (refusal) return { status: "refused", note: refusal };
  const turn = async (call) => {
    say("making the inputs");
    for (const [name, fill] of Object.entries(inputs)) {
      if (name in plan.buffers) await fillBuffer(call, name, fill, signal);
    }
    say("checking");
    await call.run();
    const note = await objectionTo(call, samples);
    if (note) return { status: "wrong", note };
    say("timing");
    const timed = await time(call, signal);
    return { status: "ok", ...timed, note: [whatWasCompared(plan, samples), timed.note].filter(Boolean).join("; ") };
  };
  say("compiling");
  return withCall(device, plan, turn).catch(({ message }) => ({ status: "refused", note: message }));
}

/** Infinities and NaN are not judged, so a result may have no sample left. */
function whatWasCompared({ results, buffers }, samples) {
  const unjudged = results.filter((name, at) => buffers[name].length && !samples[at].positions.length);
  if (unjudged.length) return `NOT CHECKED: no sampled value of ${unjudged.join(" or ")} is finite`;
  return `${samples.reduce((sum, it) => sum + it.positions.length, 0)} sampled values agree`;
}

async function objectionTo(call, samples) {
  const { plan, resources } = call;
  const words = new Uint32Array(await call.read(resources[plan.report]));
  const failed = plan.assertions.find((_, at) => words[at]);
  if (failed !== undefined) return `An assertion failed. ${failed}`;
  for (const [number, name] of plan.results.entries()) {
    const { positions, wanted, low, high } = samples[number];
    const { dtype, itemsize } = plan.buffers[name];
    const offsets = positions.map((position) => position * itemsize);
    const view = new DataView(await call.read(resources[name], offsets.map((it) => [it - (it % 4), 4])));
    const got = offsets.map((offset, at) => DECODERS[dtype](view, 4 * at + (offset % 4)));
    const wrong = [...got.keys()].filter((at) => !(low[at] <= got[at] && got[at] <= high[at]));
    if (!wrong.length) continue;
    const [a, b] = [got, wanted].map((values) => (dtype.includes("float") ? Number(values[wrong[0]].toPrecision(6)) : values[wrong[0]]));
    return `${wrong.length} of ${got.length} sampled values differ, first ${name}.flat[${positions[wrong[0]]}]: ${a} instead of ${b}`;
  }
  return "";
}

/** One measurement never mixes the two clocks. */
async function time(call, signal) {
  const stamped = await timeBy((repeats) => call.runStamped(repeats), call, signal);
  return stamped ?? { ...(await timeBy((repeats) => call.run(repeats), call, signal)), note: HOST_CLOCK };
}

/** `clock` promises the seconds of a span. Promises null if the longest span takes it no time. */
async function timeBy(clock, { launches, clears }, signal) {
  const most = Math.ceil(MAX_DISPATCHES / Math.max(1, launches.length + clears.length));
  const span = (repeats) => (signal.throwIfAborted(), clock(repeats));
  let [repeats, seconds] = [1, await span(1)];
  while (seconds < SPAN_SECONDS && repeats < most) {
    // In small steps, so that a clock that reads too little cannot lead to a span of minutes.
    const [factor, start] = [Math.min(4, (1.2 * SPAN_SECONDS) / Math.max(seconds, 0)), performance.now()];
    repeats = Math.min(most, Math.ceil(repeats * factor));
    seconds = await span(repeats);
    if (seconds <= 0 && performance.now() - start > 1e3 * SPAN_SECONDS) return null;
  }
  const spans = [seconds];
  while (spans.length < SPANS && (spans.length + 1) * seconds < MAX_SECONDS) spans.push(await span(repeats));
  if (spans.some((it) => it <= 0)) return null;
  spans.sort((a, b) => a - b);
  const quantile = (share) => spans[Math.round(share * (spans.length - 1))] / repeats;
  const note = spans.length === 1 ? "timed once, as it is slow" : "";
  return { median: quantile(0.5), spread: quantile(0.75) - quantile(0.25), note };
}
