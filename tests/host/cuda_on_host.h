// Stands in for the CUDA built-ins, so that g++ compiles emitted kernels unchanged.
#pragma once

#include <math.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>
#include <utility>

namespace host {

struct Dim { unsigned x; };
using Entry = void (*)(void** arguments);
extern const Entry kernels[];

void run_grid(Entry kernel, long blocks, long threads, long shared_bytes, void** arguments);
void barrier();
void yield();
void cluster_barrier(int blocks);
// The same variable of the shared memory, in another block of the cluster.
const void* in_rank(const void* own, int blocks, int rank);
// Waits for the lanes in `mask`, and gives the value of lane `source`, or with -1 the OR of all.
unsigned long long exchange(unsigned mask, unsigned long long value, int source);

template <class Result, class... Params, size_t... I>
Result call(Result (*kernel)(Params...), void** arguments, std::index_sequence<I...>) {
    return kernel(*static_cast<Params*>(arguments[I])...);
}

template <class Result, class... Params>
Result call(Result (*kernel)(Params...), void** arguments) {
    return call(kernel, arguments, std::index_sequence_for<Params...>{});
}

}  // namespace host

extern thread_local host::Dim threadIdx, blockIdx;

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

namespace host {

template <class T>
T shuffle(unsigned mask, T value, int source) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = exchange(mask, bits, source);
    memcpy(&value, &bits, sizeof value);
    return value;
}

inline int lane() { return threadIdx.x % 32; }

template <class T, class Change>
T update(T* cell, Change change) {
    T seen, next;
    __atomic_load(cell, &seen, __ATOMIC_RELAXED);
    do next = change(seen);
    while (!__atomic_compare_exchange(cell, &seen, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    yield();
    return seen;
}

// The helpers' few lines of PTX, which the types of `to` and `from` tell apart.
template <class To, class From>
void ptx(To& to, From from) {
    if constexpr (std::is_pointer_v<From>) {
        yield();
        to = __atomic_load_n(from, __ATOMIC_RELAXED);
    } else if constexpr (std::is_pointer_v<To>) {
        __atomic_store_n(to, from, __ATOMIC_RELAXED);
    } else if constexpr (std::is_class_v<To>) {
        const _Float16 half = from;
        memcpy(&to.bits, &half, 2);
    } else {
        _Float16 half;
        memcpy(&half, &from.bits, 2);
        to = half;
    }
}

}  // namespace host

inline void __syncthreads() { host::barrier(); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline void __nanosleep(unsigned) {}
inline void __syncwarp() { host::exchange(0xffffffff, 0, -1); }
inline int __any_sync(unsigned mask, int value) { return host::exchange(mask, value != 0, -1); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
    return host::shuffle(mask, value, (host::lane() & -width) | (source & (width - 1)));
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const unsigned lane = host::lane();
    delta %= 32;
    return host::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
    const unsigned lane = host::lane();
    delta %= 32;
    return host::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flips, int width = 32) {
    const int lane = host::lane(), source = lane ^ (flips & 31);
    return host::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <class A, class B> auto max(A a, B b) { return a > b ? a : b; }
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }

template <class T, class V> T atomicExch(T* p, V v) { return host::update(p, [=](T) { return v; }); }
template <class T, class V> T atomicMax(T* p, V v) { return host::update(p, [=](T a) { return max(a, v); }); }
template <class T, class V> T atomicMin(T* p, V v) { return host::update(p, [=](T a) { return min(a, v); }); }
template <class T, class V> T atomicAdd(T* p, V v) { return host::update(p, [=](T a) { return a + v; }); }
inline int atomicAdd(int* p, int v) { return atomicAdd((unsigned*)p, (unsigned)v); }

template <class T>
T atomicCAS(T* cell, T expected, T value) {
    return host::update(cell, [=](T seen) { return seen == expected ? value : seen; });
}

#include "tensor_cores.h"

// The standard output carries the arrays.
#define printf(...) fprintf(stderr, __VA_ARGS__)
#define __global__
#define __device__
#define __host__
#define __noinline__
#define __cluster_dims__(...)
// Only cluster_gather has these, and there BLOCKS is the size of a cluster.
#define __cluster_barrier_arrive()
#define __cluster_barrier_wait() host::cluster_barrier(BLOCKS)
#define __cluster_map_shared_rank(own, rank) host::in_rank(own, BLOCKS, rank)
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
// One thread of the host runs a block, with a fiber for each of the block's threads.
#define __shared__ thread_local
#define asm(...) host::ptx(to, from)
// `asm volatile(...)` becomes `asm (""); host::ptx(to, from)`.
#define volatile(...) (""); host::ptx(to, from)
