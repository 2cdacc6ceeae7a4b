// Replays a call that views/run/replay.py planned, through the browser's WebGPU.

// What a plan may need, and the adapter's limits on that.
const LIMITS = {
  threads: ["threads in a block", "maxComputeInvocationsPerWorkgroup", "maxComputeWorkgroupSizeX"],
  shared: ["bytes of shared memory", "maxComputeWorkgroupStorageSize"],
  buffers: ["buffers in a kernel", "maxStorageBuffersPerShaderStage"],
  bytes: ["bytes in one buffer", "maxStorageBufferBindingSize", "maxBufferSize"],
};
const SOFTWARE = /swiftshader|llvmpipe|lavapipe|basic render|\bwarp\b/i;

/** A device with all of its adapter's limits. Every error here has a sentence for the reader. */
export async function openGpu() {
  if (!isSecureContext) throw new Error("A browser offers WebGPU only over HTTPS, on localhost or in a file.");
  if (!navigator.gpu) throw new Error("This browser has no WebGPU. Try a recent Chrome, Edge, Firefox or Safari.");
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("This browser finds no WebGPU adapter. See that its graphics acceleration is on.");
  const limits = Object.values(LIMITS).flatMap(([, ...names]) => names);
  const device = await adapter.requestDevice({
    requiredLimits: Object.fromEntries(limits.map((name) => [name, adapter.limits[name]])),
    requiredFeatures: ["timestamp-query"].filter((name) => adapter.features.has(name)),
  });
  const { description, vendor, architecture, isFallbackAdapter = adapter.isFallbackAdapter } = adapter.info ?? {};
  const name = description || [vendor, architecture].filter(Boolean).join(" ") || "an unnamed adapter";
  return { device, name, software: Boolean(isFallbackAdapter) || SOFTWARE.test(name) };
}

export const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

/** Promise what `use` makes of a plan that is on the device. WebGPU's own errors are thrown. */
export async function withCall(device, plan, use) {
  for (const [need, [what, ...names]] of Object.entries(LIMITS)) {
    const [needed, most] = [plan.needs[need], Math.min(...names.map((name) => device.limits[name]))];
    const [a, b] = [needed, most].map((count) => count.toLocaleString("en"));
    if (needed > most) throw new Error(`This needs ${a} ${what}, and the adapter allows ${b}.`);
  }
  const call = new Call(device, plan);
  try {
    await call.guarded(() => call.load());
    return await use(call);
  } finally {
    call.free();
  }
}

class Call {
  constructor(device, plan) {
    Object.assign(this, { device, plan, resources: {}, created: [], pipelines: new Map() });
  }

  /** WebGPU does not throw. It reports to a scope, and carries on with objects that do nothing. */
  async guarded(work) {
    const filters = ["validation", "out-of-memory", "internal"];
    filters.forEach((filter) => this.device.pushErrorScope(filter));
    const [outcome] = await Promise.allSettled([work()]);
    const [internal, memory, validation] = await Promise.all(filters.map(() => this.device.popErrorScope()));
    if (memory) throw new Error("The adapter has too little memory for this size.");
    const error = validation ?? internal ?? outcome.reason;
    if (error) throw new Error(`The browser refused the kernel: ${error.message}`);
    return outcome.value;
  }

  create(size, usage) {
    const buffer = this.device.createBuffer({ size, usage });
    this.created.push(buffer);
    return buffer;
  }

  free() {
    this.created.forEach((it) => it.destroy());
  }

  async load() {
    const { STORAGE, COPY_SRC, COPY_DST } = GPUBufferUsage;
    const slots = Object.entries(this.plan.buffers);
    const own = slots.filter(([name, { storage }]) => storage === name);
    const made = new Map(own.map(([name, { bytes }]) => [name, this.create(bytes, STORAGE | COPY_SRC | COPY_DST)]));
    for (const [name, { storage, offset, bytes }] of slots) {
      this.resources[name] = { buffer: made.get(storage), offset, size: bytes };
    }
    this.shaders = this.plan.shaders.map((code) => this.device.createShaderModule({ code }));
    const bound = (dispatches) => Promise.all(dispatches.map((dispatch) => this.bind(dispatch)));
    [this.launches, this.clears] = await Promise.all([this.plan.launches, this.plan.clears].map(bound));
  }

  async bind(dispatch) {
    const { device } = this;
    const key = JSON.stringify([dispatch.shader, dispatch.entry, dispatch.constants]);
    if (!this.pipelines.has(key)) this.pipelines.set(key, this.compile(dispatch));
    const pipeline = await this.pipelines.get(key);
    const resources = dispatch.buffers.map((name) => this.resources[name]);
    if (dispatch.uniform) {
      const bytes = bytesOf(dispatch.uniform);
      const buffer = this.create(Math.ceil(bytes.length / 16) * 16, GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST);
      device.queue.writeBuffer(buffer, 0, bytes);
      resources.push({ buffer });
    }
    const entries = resources.map((resource, binding) => ({ binding, resource }));
    const group = device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
    return { pipeline, group, sides: dispatch.sides };
  }

  compile({ shader, entry, constants, kinds }) {
    const { device } = this;
    const visibility = GPUShaderStage.COMPUTE;
    const entries = kinds.map((type, binding) => ({ binding, visibility, buffer: { type } }));
    return device.createComputePipelineAsync({
      layout: device.createPipelineLayout({ bindGroupLayouts: [device.createBindGroupLayout({ entries })] }),
      compute: { module: this.shaders[shader], entryPoint: entry, constants },
    });
  }

  /** A write has whole words. */
  write(name, start, bytes) {
    const { buffer, offset } = this.resources[name];
    const whole = new Uint8Array(Math.ceil(bytes.length / 4) * 4);
    whole.set(bytes);
    this.device.queue.writeBuffer(buffer, offset + start, whole);
  }

  /** The bytes of some `[start, size]` ranges of a resource, one after the other. */
  read({ buffer, offset = 0, size: whole = buffer.size }, ranges = [[0, whole]]) {
    return this.guarded(async () => {
      const total = ranges.reduce((sum, [, size]) => sum + size, 0);
      const copy = this.create(total, GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST);
      const encoder = this.device.createCommandEncoder();
      let end = 0;
      for (const [start, size] of ranges) {
        encoder.copyBufferToBuffer(buffer, offset + start, copy, end, size);
        end += size;
      }
      this.device.queue.submit([encoder.finish()]);
      await copy.mapAsync(GPUMapMode.READ);
      return copy.getMappedRange().slice(0);
    });
  }

  /** Make the call several times in one pass. Promises the seconds, by the page's own clock. */
  run(repeats = 1, timestampWrites = undefined) {
    return this.guarded(async () => {
      const encoder = this.device.createCommandEncoder();
      const pass = encoder.beginComputePass({ timestampWrites });
      for (let count = 0; count < repeats; count++) {
        for (const { pipeline, group, sides } of [...this.clears, ...this.launches]) {
          pass.setPipeline(pipeline);
          pass.setBindGroup(0, group);
          pass.dispatchWorkgroups(...sides);
        }
      }
      pass.end();
      const [commands, start] = [encoder.finish(), performance.now()];
      this.device.queue.submit([commands]);
      await this.device.queue.onSubmittedWorkDone();
      return (performance.now() - start) / 1e3;
    });
  }

  /** Like `run`, by the adapter's timestamps. Promises 0 or less if it gives none. */
  async runStamped(repeats) {
    const { device } = this;
    if (!device.features.has("timestamp-query")) return 0;
    const querySet = device.createQuerySet({ type: "timestamp", count: 2 });
    const ticks = this.create(16, GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC);
    this.created.push(querySet);
    await this.run(repeats, { querySet, beginningOfPassWriteIndex: 0, endOfPassWriteIndex: 1 });
    const encoder = device.createCommandEncoder();
    encoder.resolveQuerySet(querySet, 0, 2, ticks, 0);
    device.queue.submit([encoder.finish()]);
    const [first, last] = new BigUint64Array(await this.read({ buffer: ticks }));
    return first ? Number(last - first) / 1e9 : 0;
  }
}
