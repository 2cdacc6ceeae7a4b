// 16-bit floats, vectors and atomics. library.py explains the $ signs.

struct Float16 { unsigned short bits; };

__device__ inline float from_float16(Float16 from) {
    float to;
    asm("cvt.f32.f16 %0, %1;" : "=f"(to) : "h"(from.bits));
    return to;
}

__device__ inline Float16 to_float16(float from) {
    Float16 to;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(from));
    return to;
}

__device__ inline float round_to_float16(float a) { return from_float16(to_float16(a)); }

__device__ inline float round_to_float16_f64(double from) {
    Float16 to;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(to.bits) : "d"(from));
    return from_float16(to);
}

// The upper half of a float.
struct BFloat16 { unsigned short bits; };

__device__ inline float from_bfloat16(BFloat16 from) {
    return bit_cast<float>((unsigned)from.bits << 16);
}

__device__ inline BFloat16 to_bfloat16(float from) {
    BFloat16 to;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(from));
#else
    const unsigned bits = bit_cast<unsigned>(from);
    to.bits = from != from ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
#endif
    return to;
}

__device__ inline float round_to_bfloat16(float a) { return from_bfloat16(to_bfloat16(a)); }

// Registers, gathered for one wide store.
template <class Vector, class Element>
__device__ inline Vector pack(const Element* from) {
    Vector to;
    memcpy(&to, from, sizeof to);
    return to;
}

// One wide load, spread over registers.
template <class Vector, class Element>
__device__ inline void unpack(Element* to, Vector from) {
    memcpy(to, &from, sizeof from);
}

// By shifts, which cancel with those of from_bfloat16: an upper half then takes only a mask.
template <class Vector>
__device__ inline void unpack_bfloat16(BFloat16* to, Vector from) {
    unsigned words[sizeof from / 4];
    memcpy(words, &from, sizeof from);
    #pragma unroll
    for (int n = 0; n < (int)sizeof from / 2; n++) to[n].bits = words[n / 2] >> n % 2 * 16;
}

// The mask of the lanes that shuffle with this one, in groups of `width`.
__device__ inline unsigned lane_group(int width) {
    return ((1u << width) - 1) << (threadIdx.x % 32 / width * width);
}

// Each block reads the others' shared memory. None may reuse its own, or exit, until all have.
template <int BLOCKS, int COUNT, int THREADS, class Element>
__device__ inline void cluster_gather(const Element* own, Element* parts) {
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
    for (int n = threadIdx.x; n < BLOCKS * COUNT; n += THREADS) {
        parts[n] = ((const Element*)__cluster_map_shared_rank(own, n / COUNT))[n % COUNT];
    }
    __cluster_barrier_arrive();
    __cluster_barrier_wait();
}

// A relaxed load goes to the L2 cache, where every block's atomics meet.
__device__ inline unsigned atomic_load_u32(const unsigned* from) {
    unsigned to;
    asm volatile("ld.relaxed.gpu.b32 %0, [%1];" : "=r"(to) : "l"(from) : "memory");
    return to;
}

// A relaxed load goes to the L2 cache, where every block's atomics meet.
__device__ inline unsigned long long atomic_load_u64(const unsigned long long* from) {
    unsigned long long to;
    asm volatile("ld.relaxed.gpu.b64 %0, [%1];" : "=l"(to) : "l"(from) : "memory");
    return to;
}

__device__ inline void atomic_store_u32(unsigned* to, unsigned from) {
    asm volatile("st.relaxed.gpu.b32 [%0], %1;" : : "l"(to), "r"(from) : "memory");
}

__device__ inline void atomic_store_u64(unsigned long long* to, unsigned long long from) {
    asm volatile("st.relaxed.gpu.b64 [%0], %1;" : : "l"(to), "l"(from) : "memory");
}

__device__ inline $T atomic_load_$number(const $T* from) {
    return bit_cast<$T>(atomic_load_$U((const $U*)from));
}

__device__ inline void atomic_store_$number($T* to, $T from) {
    atomic_store_$U(($U*)to, bit_cast<$U>(from));
}

__device__ inline long long atomic_add_i64(long long* cell, long long value) {
    return atomicAdd((unsigned long long*)cell, (unsigned long long)value);
}

__device__ inline long long atomic_exchange_i64(long long* cell, long long value) {
    return atomicExch((unsigned long long*)cell, (unsigned long long)value);
}

__device__ inline double atomic_exchange_f64(double* cell, double value) {
    using Bits = unsigned long long;
    return bit_cast<double>(atomicExch((Bits*)cell, bit_cast<Bits>(value)));
}

__device__ inline long long atomic_cas_i64(long long* cell, long long expected, long long value) {
    using Bits = unsigned long long;
    return atomicCAS((Bits*)cell, (Bits)expected, (Bits)value);
}

__device__ inline $T atomic_cas_$float($T* cell, $T expected, $T value) {
    return bit_cast<$T>(atomicCAS(($U*)cell, bit_cast<$U>(expected), bit_cast<$U>(value)));
}

// Tries again until no other thread has come between.
__device__ inline $T atomic_max_$float($T* cell, $T value) {
    for ($U seen = atomic_load_$U(($U*)cell);;) {
        const $T before = bit_cast<$T>(seen);
        const $U found = atomicCAS(($U*)cell, seen, bit_cast<$U>(maximum_$T(before, value)));
        if (found == seen) return before;
        seen = found;
    }
}

// Tries again until no other thread has come between.
__device__ inline $T atomic_min_$float($T* cell, $T value) {
    for ($U seen = atomic_load_$U(($U*)cell);;) {
        const $T before = bit_cast<$T>(seen);
        const $U found = atomicCAS(($U*)cell, seen, bit_cast<$U>(minimum_$T(before, value)));
        if (found == seen) return before;
        seen = found;
    }
}
