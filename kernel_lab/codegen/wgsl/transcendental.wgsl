// The functions that WGSL lacks, or allows to be far off. library.py explains the $ signs.
// No adapter has a transcendental function for float64. The series are written out, as the trips of
// a loop would count toward a software adapter's limit.

// e^r - 1 by its Taylor series, for |r| < 0.35.
fn expm1_series_$float(r: $T) -> $T {
    var sum = 1 + r / 9 * (1 + r / 10 * (1 + r / 11 * (1 + r / 12 * (1 + r / 13))));
    sum = 1 + r / 5 * (1 + r / 6 * (1 + r / 7 * (1 + r / 8 * sum)));
    return r * (1 + r / 2 * (1 + r / 3 * (1 + r / 4 * sum)));
}

// s + s z / 3 + s z^2 / 5 + ..., for |s| < 0.2. With z = s^2 it is artanh s, with -s^2 arctan s.
fn odd_series_$float(s: $T, z: $T) -> $T {
    var sum = 1.0 / 13 + z * (1.0 / 15 + z * (1.0 / 17 + z * (1.0 / 19 + z / 21)));
    sum = 1.0 / 3 + z * (1.0 / 5 + z * (1.0 / 7 + z * (1.0 / 9 + z * (1.0 / 11 + z * sum))));
    return s + s * z * sum;
}

// a 2^n, in two steps, so that the result may overflow or be subnormal.
fn scale_f64(a: f64, n: f64) -> f64 {
    let whole = i32(max(min(n, 2000.0), -2000.0));
    let first = bitcast<f64>(u64(1023 + whole / 2) << 52);
    return a * first * bitcast<f64>(u64(1023 + whole - whole / 2) << 52);
}

fn exp_f64(a: f64) -> f64 {
    let near = max(min(a, 1000.0), -1000.0);
    let n = floor(near * 1.4426950408889634 + 0.5);
    let r = near - n * 0.6931471803691238 - n * 1.9082149292705877e-10;
    return select(scale_f64(1 + expm1_series_f64(r), n), a, isnan_f64(a));
}

fn exp2_f64(a: f64) -> f64 {
    let near = max(min(a, 1500.0), -1500.0);
    let n = floor(near + 0.5);
    let r = (near - n) * 0.6931471805599453;
    return select(scale_f64(1 + expm1_series_f64(r), n), a, isnan_f64(a));
}

// With a = m 2^n and m near 1, log m is 2 artanh((m - 1) / (m + 1)).
fn log2_f64(a: f64) -> f64 {
    if a == 0 { return -infinity_f64(); }
    if a < 0 { return nan_f64(); }
    if isnan_f64(a) || isinf_f64(a) { return a; }
    let is_tiny = a < 1e-300;
    let bits = bitcast<i64>(select(a, a * 0x1p100, is_tiny));
    let n = (bits - 0x3fe6a09e667f3bcd) >> 52;
    let m = bitcast<f64>(bits - (n << 52));
    let s = (m - 1) / (m + 1);
    return f64(n - 100 * i64(is_tiny)) + 2.8853900817779268 * odd_series_f64(s, s * s);
}

fn log_f64(a: f64) -> f64 { return log2_f64(a) * 0.6931471805599453; }

fn log10_$float(a: $T) -> $T { return log2_$T(a) * 0.3010299956639812; }

fn expm1_$float(a: $T) -> $T { return select(exp_$T(a) - 1, expm1_series_$T(a), abs(a) < 0.35); }

fn log1p_$float(a: $T) -> $T {
    let s = a / (2 + a);
    return select(log_$T(1 + a), 2 * odd_series_$T(s, s * s), abs(a) < 0.3);
}

// pow is undefined for a base that is not positive, and inexact even for a square.
fn power_$float(a: $T, b: $T) -> $T {
    if b == 0 || a == 1 || (a == -1 && isinf_$T(b)) { return 1; }
    if isnan_$T(a) || isnan_$T(b) { return nan_$T(); }
    let is_whole = floor(b) == b;
    if is_whole && abs(b) < 32 {
        let n = u32(abs(b));
        let a2 = a * a;
        let a4 = a2 * a2;
        let a8 = a4 * a4;
        var product = select(1, a, (n & 1) != 0) * select(1, a2, (n & 2) != 0);
        product *= select(1, a4, (n & 4) != 0) * select(1, a8, (n & 8) != 0);
        product *= select(1, a8 * a8, (n & 16) != 0);
        return select(product, 1 / product, b < 0);
    }
    if a < 0 && !is_whole && !isinf_$T(a) { return nan_$T(); }
    var size = exp2_$T(b * log2_$T(abs(a)));
    if a == 0 || isinf_$T(a) { size = select(infinity_$T(), 0, (a == 0) == (b > 0)); }
    return select(size, -size, signbit_$T(a) && is_whole && floor(b / 2) * 2 != b);
}

// One step of Newton's method mends the estimate.
fn cbrt_$float(a: $T) -> $T {
    if a == 0 || isinf_$T(a) { return a; }
    let root = copysign_$T(exp2_$T(log2_$T(abs(a)) / 3), a);
    return root + (a / (root * root) - root) / 3;
}

fn hypot_$float(a: $T, b: $T) -> $T {
    if isinf_$T(a) || isinf_$T(b) { return infinity_$T(); }
    let large = maximum_$T(abs(a), abs(b));
    let ratio = min(abs(a), abs(b)) / large;
    return select(large * sqrt(1 + ratio * ratio), large, large == 0);
}

// Halving the angle twice brings it within reach of the series.
fn arctan_$float(a: $T) -> $T {
    var t = select(abs(a), 1 / abs(a), abs(a) > 1);
    t /= 1 + sqrt(1 + t * t);
    t /= 1 + sqrt(1 + t * t);
    let angle = 4 * odd_series_$T(t, -t * t);
    return copysign_$T(select(angle, 1.5707963267948966 - angle, abs(a) > 1), a);
}

fn arctan2_$float(a: $T, b: $T) -> $T {
    if isnan_$T(a) || isnan_$T(b) { return nan_$T(); }
    let slope = select(select(abs(a / b), 1, abs(a) == abs(b)), 0, a == 0);
    let angle = arctan_$T(slope);
    return copysign_$T(select(angle, 3.141592653589793 - angle, signbit_$T(b)), a);
}

fn arcsin_$float(a: $T) -> $T { return arctan2_$T(a, sqrt((1 - a) * (1 + a))); }

fn arccos_$float(a: $T) -> $T { return arctan2_$T(sqrt((1 - a) * (1 + a)), a); }

// Squaring the root of e^|a| last keeps a result that just fits from overflowing.
fn cosh_$float(a: $T) -> $T {
    let root = exp_$T(abs(a) / 2);
    return root / 2 * root + 0.5 / (root * root);
}

fn sinh_$float(a: $T) -> $T {
    let rise = expm1_$T(abs(a));
    return copysign_$T(select((rise + rise / (rise + 1)) / 2, cosh_$T(a), abs(a) > 20), a);
}

// Drivers divide two exponentials, which gives NaN for a large argument and noise for a small one.
fn tanh_$float(a: $T) -> $T {
    let fall = expm1_$T(-2 * abs(a));
    return copysign_$T(fall / (fall + 2), a);
}

fn arcsinh_$float(a: $T) -> $T {
    let near = log1p_$T(abs(a) + a * a / (1 + sqrt(1 + a * a)));
    return copysign_$T(select(near, log_$T(abs(a)) + 0.6931471805599453, abs(a) > 1e9), a);
}

fn arccosh_$float(a: $T) -> $T {
    if a < 1 { return nan_$T(); }
    let near = log1p_$T(a - 1 + sqrt((a - 1) * (a + 1)));
    return select(near, log_$T(a) + 0.6931471805599453, a > 1e9);
}

fn arctanh_$float(a: $T) -> $T { return (log1p_$T(a) - log1p_$T(-a)) / 2; }

// Beyond this range a driver's exponentials overflow, and the result is 1 anyway.
fn approximate_tanh_f32(a: f32) -> f32 { return select(tanh(clamp(a, -15, 15)), a, isnan_f32(a)); }

// Near 0 its Taylor series, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
fn erf_f32(a: f32) -> f32 {
    let x = min(abs(a), 5);
    let s = x * x;
    let high = 1.0 / 216 + s * (-1.0 / 1320 + s * (1.0 / 9360 + s * (-1.0 / 75600 + s / 685440)));
    let series = x * (1 + s * (-1.0 / 3 + s * (0.1 + s * (-1.0 / 42 + s * high))));
    let t = 1 / (1 + 0.3275911 * x);
    let tail = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    let size = select(1 - t * tail * exp(-s), 1.1283791671 * series, x < 0.9);
    return select(copysign_f32(size, a), a, isnan_f32(a));
}

// A series whose terms are all positive, so that none cancel.
fn erf_f64(a: f64) -> f64 {
    if isnan_f64(a) { return a; }
    if abs(a) >= 6 { return copysign_f64(1, a); }
    var term = a;
    var total = a;
    for (var n = 3; abs(term) > abs(total) * 1e-17lf; n += 2) {
        term *= 2 * a * a / f64(n);
        total += term;
    }
    return 1.1283791670955126lf * exp_f64(-a * a) * total;
}
