// The special function unit's instructions, for fast_math. They flush subnormals to zero. In a CPU's
// emulation of CUDA, the accurate function stands in.

__device__ inline float approximate_exp2_f32(float a) {
#if __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
#else
    return exp2(a);
#endif
}

__device__ inline float approximate_exp_f32(float a) {
    return approximate_exp2_f32(a * 1.44269504f);
}

__device__ inline float approximate_log2_f32(float a) {
#if __CUDA_ARCH__
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
#else
    return log2(a);
#endif
}

__device__ inline float approximate_log_f32(float a) {
    return __fmul_rn(approximate_log2_f32(a), 0.693147181f);
}

__device__ inline float approximate_tanh_f32(float a) {
#if __CUDA_ARCH__
    asm("tanh.approx.f32 %0, %0;" : "+f"(a));
    return a;
#else
    return tanh(a);
#endif
}

__device__ inline float approximate_sqrt_f32(float a) {
#if __CUDA_ARCH__
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
#else
    return sqrt(a);
#endif
}

// The quotients by one divisor share its reciprocal.
__device__ inline float approximate_divide_f32(float a, float b) {
#if __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return __fmul_rn(a, b);
#else
    return a / b;
#endif
}
