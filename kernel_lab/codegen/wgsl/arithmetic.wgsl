// Where WGSL disagrees with NumPy. library.py explains the $ signs.

fn wrap_to_int8(a: i32) -> i32 { return (a << 24) >> 24; }

fn wrap_to_int16(a: i32) -> i32 { return (a << 16) >> 16; }

fn wrap_to_uint8(a: i32) -> i32 { return a & 0xff; }

fn wrap_to_uint16(a: i32) -> i32 { return a & 0xffff; }

// Mesa 22 gets it wrong when a plain i64(a) is compared with a constant.
fn widen(a: i32) -> i64 { return (i64(a) << 32) >> 32; }

fn negative_$unsigned(a: $T) -> $T { return 0 - a; }

// WGSL rounds a quotient toward zero, and NumPy rounds it down.
fn floor_divide_$signed(a: $T, b: $T) -> $T {
    if b == 0 || b == -1 { return a * b; }
    let quotient = a / b;
    return quotient - $T(quotient * b != a && (a < 0) != (b < 0));
}

// Some drivers give `%` the wrong sign.
fn fmod_$signed(a: $T, b: $T) -> $T { return select(a - a / b * b, $T(0), b == 0); }

fn remainder_$signed(a: $T, b: $T) -> $T {
    return select(a - floor_divide_$T(a, b) * b, $T(0), b == 0);
}

fn floor_divide_$unsigned(a: $T, b: $T) -> $T { return select(a / b, $T(0), b == 0); }

fn fmod_$unsigned(a: $T, b: $T) -> $T { return a % b; }

fn remainder_$unsigned(a: $T, b: $T) -> $T { return a % b; }

fn power_$integer(base: $T, exponent: $T) -> $T {
    var result = $T(1);
    var square = base;
    for (var rest = exponent; rest > 0; rest >>= 1) {
        if (rest & 1) != 0 { result *= square; }
        square *= square;
    }
    return result;
}

fn left_shift_$integer(a: $T, b: $T) -> $T { return select(a << u32(b), $T(0), $U(b) >= $BITS); }

fn right_shift_$signed(a: $T, b: $T) -> $T { return a >> u32(min($U(b), $BITS - 1)); }

fn right_shift_$unsigned(a: $T, b: $T) -> $T { return select(a >> u32(b), $T(0), b >= $BITS); }

// A constant expression may not be infinite, so the bits go through a variable.
fn infinity_f32() -> f32 {
    var bits = 0x7f800000u;
    return bitcast<f32>(bits);
}

// A constant expression may not be infinite, so the bits go through a variable.
fn infinity_f64() -> f64 {
    var bits = 0x7ff0000000000000lu;
    return bitcast<f64>(bits);
}

fn nan_$float() -> $T { return bitcast<$T>(bitcast<$U>(infinity_$T()) | (~$U(0) >> 1)); }

// Compilers may assume that no float is a NaN, so only its bits can tell.
fn isnan_$float(a: $T) -> bool { return isnan_bits_$T(bitcast<$U>(a)); }

fn isinf_$float(a: $T) -> bool { return isinf_bits_$T(bitcast<$U>(a)); }

// No compiler can know that `zero` is 0, so none can fuse or regroup across this.
fn rounded_$float(a: $T, zero: u32) -> $T { return bitcast<$T>(bitcast<$U>(a) ^ $U(zero)); }

fn signbit_$float(a: $T) -> bool { return (bitcast<$U>(a) >> ($BITS - 1)) != 0; }

fn copysign_$float(a: $T, b: $T) -> $T {
    let magnitude = ~$U(0) >> 1;
    return bitcast<$T>((bitcast<$U>(a) & magnitude) | (bitcast<$U>(b) & ~magnitude));
}

// WGSL leaves division by zero open, and a driver that sees the zero may give anything.
fn divide_$float(a: $T, b: $T) -> $T {
    let signs = bitcast<$T>(bitcast<$U>(a) ^ bitcast<$U>(b));
    let by_zero = select(copysign_$T(infinity_$T(), signs), nan_$T(), (a == 0) | isnan_$T(a));
    return select(a / b, by_zero, b == 0);
}

fn not_equal_$float(a: $T, b: $T) -> bool { return a != b || isnan_$T(a) || isnan_$T(b); }

// max drops a NaN, and NumPy keeps it.
fn maximum_$float(a: $T, b: $T) -> $T { return select(b, a, (a > b) | isnan_$T(a)); }

// min drops a NaN, and NumPy keeps it.
fn minimum_$float(a: $T, b: $T) -> $T { return select(b, a, (a < b) | isnan_$T(a)); }

// Some drivers truncate where they should round a float64.
fn rint_f64(a: f64) -> f64 {
    let whole = floor(a);
    let is_odd = floor(whole / 2) * 2 != whole;
    return whole + f64(a - whole > 0.5 || (a - whole == 0.5 && is_odd));
}

// `%` rounds, so a large quotient leaves nothing of the remainder. This is exact long division.
fn fmod_$float(a: $T, b: $T) -> $T {
    if b == 0 || isinf_$T(a) || isnan_$T(a) || isnan_$T(b) { return nan_$T(); }
    if abs(a) < abs(b) { return a; }
    let places = select(23u, 52u, $BITS == 64);
    let one = $U(1) << places;
    let high = bitcast<$U>(abs(a));
    let low = bitcast<$U>(abs(b));
    let divisor = (low & (one - 1)) | one;
    var rest = ((high & (one - 1)) | one) % divisor;
    for (var gap = u32(high >> places) - u32(low >> places); gap > 0; gap -= min(gap, 8u)) {
        rest = (rest << min(gap, 8u)) % divisor;
    }
    return copysign_$T($T(rest) / $T(one) * bitcast<$T>(low & ~(one - 1)), a);
}

// It takes the sign of the divisor.
fn remainder_$float(a: $T, b: $T) -> $T {
    let rest = fmod_$T(a, b);
    return select(rest, rest + b, rest != 0 && (rest < 0) != (b < 0));
}

// floor(a / b) is one too large wherever the division rounds up to a whole number.
fn floor_divide_$float(a: $T, b: $T) -> $T {
    if b == 0 { return divide_$T(a, b); }
    let rest = fmod_$T(a, b);
    let quotient = (a - rest) / b - $T(rest != 0 && (rest < 0) != (b < 0));
    return floor(quotient) + $T(quotient - floor(quotient) > 0.5);
}

// quantizeToF16 may flush subnormals, and need not round to the nearest.
fn round_to_float16(a: f32) -> f32 {
    if isnan_f32(a) { return a; }
    if abs(a) >= 65520 { return copysign_f32(infinity_f32(), a); }
    if abs(a) < 0x1p-14 { return round(a * 0x1p24) * 0x1p-24; }
    let bits = bitcast<u32>(a);
    return bitcast<f32>((bits + 0xfff + ((bits >> 13) & 1)) & 0xffffe000);
}

// Setting the last bit of an inexact float32 keeps the second rounding from seeing a false tie.
fn round_to_float16_f64(a: f64) -> f32 {
    let bits = bitcast<u64>(a);
    let sticky = u64((bits & 0x1fffffff) != 0) << 29;
    return round_to_float16(f32(bitcast<f64>(((bits >> 29) << 29) | sticky)));
}

fn round_to_bfloat16(a: f32) -> f32 {
    let bits = bitcast<u32>(a);
    return select(bitcast<f32>((bits + 0x7fff + ((bits >> 16) & 1)) & 0xffff0000), a, isnan_f32(a));
}

// The bits of `rounded`, or of what it was rounded from if that is not finite.
fn unless_infinite(bits: u32, rounded: f32) -> u32 {
    return select(bitcast<u32>(rounded), bits, (bits & 0x7fffffffu) >= 0x7f800000u);
}
