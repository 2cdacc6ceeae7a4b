// Operations on floats that are held as their bits. infinities.py says which are, and why.

fn exponent_mask_f32() -> u32 { return 0x7f800000u; }

fn exponent_mask_f64() -> u64 { return 0x7ff0000000000000lu; }

fn isnan_bits_$float(a: $U) -> bool { return (a << 1) > (exponent_mask_$T() << 1); }

fn isinf_bits_$float(a: $U) -> bool { return (a << 1) == (exponent_mask_$T() << 1); }

fn negative_bits_$float(a: $U) -> $U { return a ^ ($U(1) << ($BITS - 1)); }

// An integer that is ordered as the float is. Both zeros get the same.
fn rank_$float(a: $U) -> $U {
    let sign = $U(1) << ($BITS - 1);
    return select(a + sign, 0 - a, a >= sign);
}

fn are_ordered_$float(a: $U, b: $U) -> bool { return !(isnan_bits_$T(a) | isnan_bits_$T(b)); }

fn less_bits_$float(a: $U, b: $U) -> bool {
    return (rank_$T(a) < rank_$T(b)) & are_ordered_$T(a, b);
}

fn less_equal_bits_$float(a: $U, b: $U) -> bool {
    return (rank_$T(a) <= rank_$T(b)) & are_ordered_$T(a, b);
}

fn greater_bits_$float(a: $U, b: $U) -> bool { return less_bits_$T(b, a); }

fn greater_equal_bits_$float(a: $U, b: $U) -> bool { return less_equal_bits_$T(b, a); }

fn equal_bits_$float(a: $U, b: $U) -> bool {
    return (rank_$T(a) == rank_$T(b)) & are_ordered_$T(a, b);
}

fn not_equal_bits_$float(a: $U, b: $U) -> bool { return !equal_bits_$T(a, b); }

fn maximum_bits_$float(a: $U, b: $U) -> $U {
    return select(b, a, less_bits_$T(b, a) | isnan_bits_$T(a));
}

fn minimum_bits_$float(a: $U, b: $U) -> $U {
    return select(b, a, less_bits_$T(a, b) | isnan_bits_$T(a));
}
