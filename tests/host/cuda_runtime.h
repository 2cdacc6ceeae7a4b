// Stands in for CUDA's runtime, so that g++ compiles an exported file unchanged.
#pragma once

#include <stdint.h>
#include <stdlib.h>

#include <algorithm>
#include <initializer_list>

#include "cuda_on_host.h"

enum cudaError_t {
    cudaSuccess = 0,
    cudaErrorInvalidValue = 1,
    cudaErrorMemoryAllocation = 2,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorAssert = 710,
    cudaErrorLaunchFailure = 719,
};
enum cudaMemcpyKind { cudaMemcpyDeviceToHost = 2, cudaMemcpyDeviceToDevice = 3 };
enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize = 8 };

// A stream records what was done on it. Any other pointer than the test's own would fault.
struct Stream {
    int64_t failing_step;  // Counted from 1.
    int64_t status, steps, allocations, frees, memsets, launches, waits;
    int64_t is_capturing, released;  // The allocations that a synchronize would give back.
    bool fails() { return ++steps == failing_step; }
};
using cudaStream_t = Stream*;

enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone = 0, cudaStreamCaptureStatusActive = 1 };
enum cudaMemAllocationType { cudaMemAllocationTypePinned = 1 };
enum cudaMemLocationType { cudaMemLocationTypeDevice = 1 };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold = 4 };
struct cudaMemPoolProps {
    cudaMemAllocationType allocType;
    struct { cudaMemLocationType type; int id; } location;
};
struct Pool { uint64_t release_threshold = 0; };
using cudaMemPool_t = Pool*;

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }

inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    *status = cudaStreamCaptureStatus(stream->is_capturing);
    return cudaSuccess;
}

inline cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
    if (!properties->allocType || !properties->location.type) return cudaErrorInvalidValue;
    return *pool = new Pool, cudaSuccess;
}

inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr, void* value) {
    return pool->release_threshold = *(uint64_t*)value, cudaSuccess;
}

inline cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool,
                                           cudaStream_t stream) {
    if (stream->fails()) return cudaErrorMemoryAllocation;
    stream->allocations++;
    stream->released += !stream->is_capturing && bytes > pool->release_threshold;
    *pointer = memset(aligned_alloc(256, bytes), 0xff, bytes);
    return cudaSuccess;
}

inline cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
    static Pool default_pool;
    return cudaMallocFromPoolAsync(pointer, bytes, &default_pool, stream);
}

inline cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
    stream->frees++;
    free(pointer);
    return cudaSuccess;
}

inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
    if (stream->fails()) return cudaErrorLaunchFailure;
    stream->memsets++;
    memset(to, value, bytes);
    return cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t stream) {
    if (stream->fails()) return cudaErrorLaunchFailure;
    if (bytes) memcpy(to, from, bytes);
    return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    stream->waits++;
    return cudaSuccess;
}

template <class T>
cudaError_t cudaGetSymbolAddress(void** pointer, const T& symbol) {
    *pointer = (void*)&symbol;
    return cudaSuccess;
}

namespace host {
inline void* opted_in;
inline size_t allowed_bytes;
}  // namespace host

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
    if (bytes > 227 * 1024) return cudaErrorInvalidValue;  // An H100's limit.
    host::opted_in = (void*)kernel, host::allowed_bytes = bytes;
    return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaLaunchKernel(Kernel* kernel, unsigned blocks, unsigned threads, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    if (stream->fails()) return cudaErrorLaunchFailure;
    if (blocks == 0 || threads == 0) return cudaErrorInvalidConfiguration;
    const size_t allowed = host::opted_in == (void*)kernel ? host::allowed_bytes : 48 * 1024;
    if (shared_bytes > allowed) return cudaErrorInvalidValue;
    stream->launches++;
    static Kernel* running;
    running = kernel;
    const host::Entry entry = [](void** args) { host::call(running, args); };
    host::run_grid(entry, blocks, threads, shared_bytes, arguments);
    return cudaSuccess;
}
