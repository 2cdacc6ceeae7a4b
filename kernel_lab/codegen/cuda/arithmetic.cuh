// Where C++ disagrees with NumPy. library.py explains the $ signs.

template <class To, class From>
__device__ inline To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// Signed overflow is undefined in C++, and NumPy wraps.
__device__ inline $T add_$signed($T a, $T b) { return ($U)a + ($U)b; }

__device__ inline $T subtract_$signed($T a, $T b) { return ($U)a - ($U)b; }

__device__ inline $T multiply_$signed($T a, $T b) { return ($U)a * ($U)b; }

__device__ inline $T negative_$signed($T a) { return 0 - ($U)a; }

__device__ inline $T absolute_$signed($T a) { return a < 0 ? negative_$T(a) : a; }

// C++ rounds a quotient toward zero, and NumPy rounds it down.
__device__ inline $T floor_divide_$signed($T a, $T b) {
    if (b == 0 || b == -1) return multiply_$T(a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

__device__ inline $T fmod_$signed($T a, $T b) { return b == 0 || b == -1 ? 0 : a % b; }

__device__ inline $T remainder_$signed($T a, $T b) {
    const $T rest = fmod_$T(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

__device__ inline $T floor_divide_$unsigned($T a, $T b) { return b == 0 ? 0 : a / b; }

__device__ inline $T fmod_$unsigned($T a, $T b) { return b == 0 ? 0 : a % b; }

__device__ inline $T remainder_$unsigned($T a, $T b) { return b == 0 ? 0 : a % b; }

__device__ inline $T power_$integer($T base, $T exponent) {
    $U result = 1;
    for ($U square = base; exponent > 0; exponent >>= 1, square *= square) {
        if (exponent & 1) result *= square;
    }
    return result;
}

__device__ inline $T left_shift_$integer($T a, $T b) { return ($U)b < $BITS ? ($U)a << b : 0; }

__device__ inline $T right_shift_$signed($T a, $T b) { return a >> (($U)b < $BITS ? b : $BITS - 1); }

__device__ inline $T right_shift_$unsigned($T a, $T b) { return b < $BITS ? a >> b : 0; }

__device__ inline float infinity_f32() { return bit_cast<float>(0x7f800000u); }

__device__ inline double infinity_f64() { return bit_cast<double>(0x7ff0000000000000ULL); }

__device__ inline float nan_f32() { return bit_cast<float>(0x7fc00000u); }

__device__ inline double nan_f64() { return bit_cast<double>(0x7ff8000000000000ULL); }

__device__ inline bool signbit_$float($T a) { return bit_cast<$U>(a) >> ($BITS - 1); }

// fmax drops a NaN, and NumPy keeps it.
__device__ inline float maximum_f32(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

// fmin drops a NaN, and NumPy keeps it.
__device__ inline float minimum_f32(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b || a != a ? a : b;
#endif
}

// fmax drops a NaN, and NumPy keeps it.
__device__ inline double maximum_f64(double a, double b) { return a > b || a != a ? a : b; }

// fmin drops a NaN, and NumPy keeps it.
__device__ inline double minimum_f64(double a, double b) { return a < b || a != a ? a : b; }

// It takes the sign of the divisor.
__device__ inline $T remainder_$float($T a, $T b) {
    const $T rest = fmod(a, b);
    if (rest == 0) return copysign(rest, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

// floor(a / b) is one too large wherever the division rounds up to a whole number.
__device__ inline $T floor_divide_$float($T a, $T b) {
    if (b == 0) return a / b;
    const $T rest = fmod(a, b);
    const $T quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (quotient == 0) return copysign(quotient, a / b);
    return floor(quotient) + (quotient - floor(quotient) > 0.5f);
}
