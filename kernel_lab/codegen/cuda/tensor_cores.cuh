// Tensor cores, and the loads that feed them, for sm_80 and later.

// A warp adds a 16 x 16 matrix times a 16 x 8 one to c. A lane has parts of two rows, 8 apart.
__device__ inline void mma_float16(
    float* c, float* c_below, const Float16* a, const Float16* a_below, const Float16* b
) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c_below[0]), "+f"(c_below[1])
        : "r"(pair_of(a)), "r"(pair_of(a_below)), "r"(pair_of(a + 2)), "r"(pair_of(a_below + 2)),
          "r"(pair_of(b)), "r"(pair_of(b + 2)));
}

// A warp adds a 16 x 16 matrix times a 16 x 8 one to c. A lane has parts of two rows, 8 apart.
__device__ inline void mma_bfloat16(
    float* c, float* c_below, const BFloat16* a, const BFloat16* a_below, const BFloat16* b
) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c_below[0]), "+f"(c_below[1])
        : "r"(pair_of(a)), "r"(pair_of(a_below)), "r"(pair_of(a + 2)), "r"(pair_of(a_below + 2)),
          "r"(pair_of(b)), "r"(pair_of(b + 2)));
}

// Two 16-bit floats in one register.
template <class Half>
__device__ inline unsigned pair_of(const Half* halves) {
    return halves[0].bits | (unsigned)halves[1].bits << 16;
}

__device__ inline unsigned shared_address(const void* pointer) {
    return (unsigned)__cvta_generic_to_shared(pointer);
}

// A warp loads four 8 x 8 matrices. Each lane names a row, and gets a pair from each matrix.
__device__ inline uint4 load_matrices(const void* row, int more_bytes = 0) {
    uint4 to;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
        : "r"(shared_address(row) + more_bytes) : "memory");
    return to;
}

// A warp loads four 8 x 8 matrices. Each lane names a row, and gets a pair from each transpose.
__device__ inline uint4 load_transposed_matrices(const void* row, int more_bytes = 0) {
    uint4 to;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
        : "r"(shared_address(row) + more_bytes) : "memory");
    return to;
}

// Four matrices that were loaded down the columns of a 2 x 2 block, in the order of its rows.
__device__ inline uint4 by_columns(uint4 four) { return {four.x, four.z, four.y, four.w}; }

// Starts a copy into shared memory, or of zeros. Only 16 bytes can pass by the L1 cache.
template <int BYTES>
__device__ inline void copy_async(void* to, const void* from, bool inside = true) {
    if (BYTES == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
            : : "r"(shared_address(to)), "l"(from), "r"(inside ? 16 : 0) : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
            : : "r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(inside ? BYTES : 0) : "memory");
    }
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Waits for all of this thread's groups of copies but the latest few.
template <int PENDING>
__device__ inline void wait_copies() {
    asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}
