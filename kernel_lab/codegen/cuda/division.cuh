// Many quotients by one divisor, each rounded as `/` rounds it.

struct EightFloats { float at[8]; };

// Only quotients that are 0, tiny or not finite need this, so it stays out of line.
static __device__ __noinline__ EightFloats divide_slowly(EightFloats values, float divisor) {
    #pragma unroll
    for (int n = 0; n < 8; n++) values.at[n] /= divisor;
    return values;
}

// A product with the reciprocal may be off by an ulp. One correction by its remainder makes it the
// rounded quotient, unless something underflows or overflows (Markstein). Then the quotient comes
// out tiny or NaN, and its group of eight is divided after all.
template <int COUNT>
__device__ inline void divide_row(float* values, float divisor) {
    const float reciprocal = 1.0f / divisor;
    const float least = fmax(fabs(reciprocal) * 0x1p-100f, 0x1p-125f);
    #pragma unroll
    for (int first = 0; first < COUNT; first += 8) {
        EightFloats given, quotients;
        bool is_safe = fabs(reciprocal) >= 0x1p-125f;
        #pragma unroll
        for (int n = 0; n < 8; n++) {
            given.at[n] = values[first + n < COUNT ? first + n : first];
            const float estimate = given.at[n] * reciprocal;
            const float remainder = fma(-estimate, divisor, given.at[n]);
            quotients.at[n] = fma(remainder, reciprocal, estimate);
            is_safe &= fabs(quotients.at[n]) >= least;
        }
        if (!is_safe) quotients = divide_slowly(given, divisor);
        #pragma unroll
        for (int n = 0; n < 8 && first + n < COUNT; n++) values[first + n] = quotients.at[n];
    }
}
