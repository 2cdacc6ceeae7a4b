// mma.sync, ldmatrix and cp.async, from the vendor's tables and never from the compiler's layouts.
// ptx.py turns each such line of PTX into a call, with the operands in the order of its text.
#pragma once

#include <stdint.h>

#include <array>
#include <vector>

#include "vendor_layouts.h"

namespace host {

// Shared memory is thread-local, so 32 bits reach all of it from here.
inline thread_local char anchor;
inline char* in_shared(unsigned address) { return (char*)((intptr_t)&anchor + (int)address); }

inline float widened(unsigned pair, int half, bool is_bfloat16) {
    const unsigned short bits = pair >> 16 * half;
    const unsigned upper = (unsigned)bits << 16;
    _Float16 narrow;
    float wide;
    memcpy(&narrow, &bits, 2), memcpy(&wide, &upper, 4);
    return is_bfloat16 ? wide : (float)narrow;
}

inline void mma(
    bool is_bfloat16, std::array<float*, 4> d, std::array<unsigned, 4> a,
    std::array<unsigned, 2> b, std::array<float, 4> c
) {
    static thread_local float lefts[32][16][16], rights[32][16][8];
    auto& left = lefts[threadIdx.x / 32];
    auto& right = rights[threadIdx.x / 32];
    for (int n = 0; n < 8; n++) {
        const int* at = vendor::mma_a[lane()][n];
        left[at[0]][at[1]] = widened(a[n / 2], n % 2, is_bfloat16);
    }
    for (int n = 0; n < 4; n++) {
        const int* at = vendor::mma_b[lane()][n];
        right[at[0]][at[1]] = widened(b[n / 2], n % 2, is_bfloat16);
    }
    __syncwarp();
    for (int n = 0; n < 4; n++) {
        const int* at = vendor::mma_c[lane()][n];
        double total = c[n];
        for (int k = 0; k < 16; k++) total += (double)left[at[0]][k] * right[k][at[1]];
        *d[n] = total;
    }
    __syncwarp();
}

inline void ldmatrix(bool is_transposed, std::array<unsigned*, 4> to, unsigned address) {
    static thread_local uint4 rows[1024];
    rows[threadIdx.x] = *(const uint4*)in_shared(address);  // The sanitizer checks its alignment.
    __syncwarp();
    for (int n = 0; n < 8; n++) {
        const int* from = (is_transposed ? vendor::ldmatrix_trans : vendor::ldmatrix)[lane()][n];
        memcpy((char*)to[n / 2] + n % 2 * 2, (char*)&rows[threadIdx.x / 32 * 32 + from[0]] + from[1] * 2, 2);
    }
    __syncwarp();
}

// A copy spoils its bytes at once, and arrives as late as it may.
struct Copy { char* to; uint4 bytes; int size, group; };
inline thread_local std::vector<Copy> copies[1024];
inline thread_local int groups[1024];

inline void cp_async(unsigned address, const void* from, int size, int read) {
    Copy copy = {in_shared(address), {}, size, groups[threadIdx.x]};
    if ((intptr_t)copy.to % size || (read && (intptr_t)from % size)) __builtin_trap();
    if (read) memcpy(&copy.bytes, from, read);
    memset(copy.to, 0xff, size);
    copies[threadIdx.x].push_back(copy);
}

inline void commit_group() { groups[threadIdx.x]++; }

inline void wait_group(int pending) {
    auto& own = copies[threadIdx.x];
    for (; !own.empty() && own[0].group < groups[threadIdx.x] - pending; own.erase(own.begin())) {
        memcpy(own[0].to, &own[0].bytes, own[0].size);
    }
}

}  // namespace host

inline intptr_t __cvta_generic_to_shared(const void* pointer) {
    return (intptr_t)pointer - (intptr_t)&host::anchor;
}
