// WGSL promises its own sin and cos only within [-pi, pi], and there only to 2^-11.
// library.py explains the $ signs.

// Four words of the binary fraction 1 / (2 pi), of which word 0 stands before the point.
fn turn_bits_f32(first: u32) -> vec4<u32> {
    var words = array(
        0x00000000u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u,
        0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau,
    );
    return vec4(words[first], words[first + 1], words[first + 2], words[first + 3]);
}

// Four words of the binary fraction 1 / (2 pi), of which word 0 stands before the point.
fn turn_bits_f64(first: u32) -> vec4<u64> {
    var words = array(
        0x0000000000000000lu, 0x28be60db9391054alu, 0x7f09d5f47d4d3770lu, 0x36d8a5664f10e410lu,
        0x7f9458eaf7aef158lu, 0x6dc91b8e909374b8lu, 0x01924bba82746487lu, 0x3f877ac72c4a69cflu,
        0xba208d7d4baed121lu, 0x3a671c09ad17df90lu, 0x4e64758e60d4ce7dlu, 0x272117e2ef7e4a0elu,
        0xc7fe25fff7816603lu, 0xfbcbc462d6829b47lu, 0xdb4d9fb3c9f2c26dlu, 0xd3d18fd9a797fa8blu,
        0x5d49eeb1faf97c5elu, 0xcf41ce7de294a4balu, 0x9afed7ec47e35742lu, 0x1580cc11bf1edaealu,
    );
    return vec4(words[first], words[first + 1], words[first + 2], words[first + 3]);
}

// The upper word of a product, from the products of its operands' halves.
fn high_product_$unsigned(a: $T, b: $T) -> $T {
    let half = $BITSu / 2;
    let lower = ~$T(0) >> half;
    let first = (a >> half) * (b & lower) + (((a & lower) * (b & lower)) >> half);
    let second = (a & lower) * (b >> half) + (first & lower);
    return (a >> half) * (b >> half) + (first >> half) + (second >> half);
}

// Payne-Hanek reduction of a > pi / 4: the angle from the nearest quarter turn, and that turn's
// number. It is done in integers, which no compiler regroups. Of 1 / (2 pi) it takes only a window,
// since the bits before that add whole turns, and the bits after it add too little.
fn reduce_angle_$float(a: $T) -> vec2<$T> {
    let places = select(23u, 52u, $BITS == 64);
    let bias = select(127u, 1023u, $BITS == 64);
    let bits = bitcast<$U>(a);
    let mantissa = (bits & (($U(1) << places) - 1)) | ($U(1) << places);
    let first = u32(bits >> places) + $BITS - bias - places;
    let words = turn_bits_$T(first / $BITS);
    let shift = vec3(first % $BITS);
    let window = (words.xyz << shift) | ((words.yzw >> vec3(1u)) >> ($BITS - 1 - shift));
    let middle = mantissa * window.y;
    let low = middle + high_product_$U(mantissa, window.z);
    let high = mantissa * window.x + high_product_$U(mantissa, window.y) + $U(low < middle);
    let quadrant = (high + ($U(1) << ($BITS - 3))) >> ($BITS - 2);
    let rest = high - (quadrant << ($BITS - 2));
    let flip = $U(0) - (rest >> ($BITS - 1));
    let unit = $T(select(0x1p-32f, 0x1p-64f, $BITS == 64));
    let size = ($T(rest ^ flip) + $T(low ^ flip) * unit) * unit * 6.283185307179586;
    return vec2(select(size, -size, flip != 0), $T(quadrant));
}

// By their Taylor series around the nearest quarter turn.
fn sin_and_cos_$float(a: $T) -> vec2<$T> {
    if isnan_$T(a) || isinf_$T(a) { return vec2(nan_$T()); }
    var reduced = vec2(abs(a), 0);
    if reduced.x > 0.7853981633974483 { reduced = reduce_angle_$T(reduced.x); }
    let z = reduced.x * reduced.x;
    var sine = 1 - z / 72 * (1 - z / 110 * (1 - z / 156 * (1 - z / 210)));
    sine = reduced.x * (1 - z / 6 * (1 - z / 20 * (1 - z / 42 * sine)));
    var cosine = 1 - z / 56 * (1 - z / 90 * (1 - z / 132 * (1 - z / 182 * (1 - z / 240))));
    cosine = 1 - z / 2 * (1 - z / 12 * (1 - z / 30 * cosine));
    let quadrant = u32(reduced.y);
    var both = select(vec2(sine, cosine), vec2(cosine, -sine), (quadrant & 1) != 0);
    both = select(both, -both, quadrant >= 2);
    return vec2(select(both.x, -both.x, signbit_$T(a)), both.y);
}

fn sin_$float(a: $T) -> $T { return sin_and_cos_$T(a).x; }

fn cos_$float(a: $T) -> $T { return sin_and_cos_$T(a).y; }

fn tan_$float(a: $T) -> $T {
    let both = sin_and_cos_$T(a);
    return both.x / both.y;
}
