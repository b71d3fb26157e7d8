// The functions that LLVM does not lower accurately, for the type that has __AQLRT_BITS bits. Each reduces its
// argument and sums a Taylor series, whose coefficients the compiler works out as it unrolls the loop.
#pragma clang system_header

#pragma push_macro("REAL")
#pragma push_macro("NAME")
#pragma push_macro("CALL")
#pragma push_macro("PICK")
#pragma push_macro("EXACT")
#undef REAL
#undef NAME
#undef CALL
#undef PICK
#undef EXACT

#if __AQLRT_BITS == 32
#define REAL float
#define NAME(name) __aqlrt_##name##_f32
#define CALL(name) __builtin_##name##f
#define PICK(for_float, for_double) (for_float)
#else
#define REAL double
#define NAME(name) __aqlrt_##name##_f64
#define CALL(name) __builtin_##name
#define PICK(for_float, for_double) (for_double)
#endif
// Sums that track their own rounding errors must not be fused or reordered.
#define EXACT _Pragma("clang fp contract(off) reassociate(off)")

#define __AQLRT_LN2_HIGH PICK(0x1.62e43p-1f, 0x1.62e42fefa39efp-1)
#define __AQLRT_LN2_LOW PICK(-0x1.05c61p-29f, 0x1.abc9e3b39803fp-56)
#define __AQLRT_HALF_PI PICK(0x1.921fb6p0f, 0x1.921fb54442d18p0)
#define __AQLRT_HALF_PI_LOW PICK(-0x1.777a5cp-25f, 0x1.1a62633145c07p-54)

// A number with twice the precision.
typedef struct {
    REAL high, low;
} NAME(pair);

// The sum of x^k / (first + step * k)! over k below `terms`.
__AQLRT_INLINE REAL NAME(factorial_series)(REAL x, int first, int step, int terms) {
    REAL sum = 0;
#pragma unroll
    for (int k = terms - 1; k >= 0; k--) {
        double factorial = 1;
#pragma unroll
        for (int factor = 2; factor <= 20; factor++)
            factorial *= factor <= first + step * k ? factor : 1;
        sum = k == terms - 1 ? (REAL)(1 / factorial) : CALL(fma)(sum, x, (REAL)(1 / factorial));
    }
    return sum;
}

// The sum of x^k / (first + 2k) over k below `terms`.
__AQLRT_INLINE REAL NAME(odd_series)(REAL x, int first, int terms) {
    REAL sum = (REAL)(1.0 / (first + 2 * (terms - 1)));
#pragma unroll
    for (int k = terms - 2; k >= 0; k--)
        sum = CALL(fma)(sum, x, (REAL)(1.0 / (first + 2 * k)));
    return sum;
}

// Exponentials.

// Keeps a NaN, and brings any other number to where its power overflows or vanishes all the same.
__AQLRT_INLINE REAL NAME(bounded)(REAL x) { return x > 1100 ? 1100 : x < -1100 ? -1100 : x; }
__AQLRT_INLINE int NAME(to_exponent)(REAL x) { return (int)CALL(fmax)(x, -4000); }

// e^x - 1, for x within half of ln 2.
__AQLRT_INLINE REAL NAME(expm1_near_0)(REAL x) {
    return CALL(fma)(x * x, NAME(factorial_series)(x, 2, 1, PICK(7, 13)), x);
}

// e^(high + low) * 2^scale.
__AQLRT_FUNCTION REAL NAME(scaled_exp)(REAL high, REAL low, int scale) {
    EXACT
    REAL x = NAME(bounded)(high), k = CALL(rint)(x * (REAL)0x1.71547652b82fep0);
    REAL rest = CALL(fma)(-k, __AQLRT_LN2_HIGH, x) + CALL(fma)(-k, __AQLRT_LN2_LOW, x == high ? low : 0);
    return CALL(ldexp)(1 + NAME(expm1_near_0)(rest), NAME(to_exponent)(k) + scale);
}

__AQLRT_FUNCTION REAL NAME(expm1)(REAL x) {
    EXACT
    REAL k = CALL(rint)(x * (REAL)0x1.71547652b82fep0);
    if (!(CALL(fabs)(k) < 60))
        return NAME(scaled_exp)(x, 0, 0) - 1;
    REAL rest = CALL(fma)(-k, __AQLRT_LN2_LOW, CALL(fma)(-k, __AQLRT_LN2_HIGH, x)), power = CALL(ldexp)(1, (int)k);
    return x == 0 ? x : CALL(fma)(power, NAME(expm1_near_0)(rest), power - 1);
}

// Logarithms and powers.

// The logarithm of a positive, finite number, as k ln 2 + 2 atanh(s) with s within 0.172.
__AQLRT_FUNCTION NAME(pair) NAME(precise_log)(REAL x) {
    EXACT
    REAL mantissa = PICK(__builtin_amdgcn_frexp_mantf, __builtin_amdgcn_frexp_mant)(x);
    int is_small = mantissa < (REAL)0.7071067811865476;
    REAL k = PICK(__builtin_amdgcn_frexp_expf, __builtin_amdgcn_frexp_exp)(x) - is_small;
    REAL f = (is_small ? 2 * mantissa : mantissa) - 1, inverse = 1 / (2 + f);
    REAL s = f * inverse, s_low = CALL(fma)(-s, f, CALL(fma)(-2, s, f)) * inverse;
    REAL square = s * s, square_low = CALL(fma)(s, s, -square);
    REAL cube = square * s, cube_low = CALL(fma)(square, s, -cube) + square_low * s;
    REAL two_thirds = PICK(0x1.555556p-1f, 0x1.5555555555555p-1), second = cube * two_thirds;
    REAL second_low = CALL(fma)(cube, two_thirds, -second) + cube_low * two_thirds +
                      cube * PICK(-0x1.555556p-26f, 0x1.5555555555555p-55);
    REAL later = 2 * cube * square * NAME(odd_series)(square, 5, PICK(5, 11));
    REAL series = 2 * s + second;
    REAL series_low = (second - (series - 2 * s)) + (second_low + 2 * s_low * (1 + square)) + later;
    REAL whole = k * __AQLRT_LN2_HIGH, whole_low = CALL(fma)(k, __AQLRT_LN2_HIGH, -whole) + k * __AQLRT_LN2_LOW;
    REAL sum = whole + series, low = (series - (sum - whole)) + (whole_low + series_low), high = sum + low;
    NAME(pair) result = {high, low - (high - sum)};
    return result;
}

#if __AQLRT_BITS == 32
__AQLRT_INLINE float NAME(exp)(float x) { return __builtin_expf(x); }
__AQLRT_INLINE float NAME(exp2)(float x) { return __builtin_exp2f(x); }
__AQLRT_INLINE float NAME(log)(float x) { return __builtin_logf(x); }
__AQLRT_INLINE float NAME(log2)(float x) { return __builtin_log2f(x); }
__AQLRT_INLINE float NAME(log10)(float x) { return __builtin_log10f(x); }
// The instruction takes a denormal for 0.
__AQLRT_INLINE float NAME(rsqrt)(float x) {
    return __builtin_amdgcn_rsqf(x < 0x1p-126f ? x * 0x1p24f : x) * (x < 0x1p-126f ? 0x1p12f : 1);
}
#else
// The logarithm times `high + low`.
__AQLRT_FUNCTION double NAME(scaled_log)(double x, double high, double low) {
    NAME(pair) log = NAME(precise_log)(x);
    double scaled = __builtin_fma(log.high, high, log.high * low + log.low * high);
    return x == 0 ? -__builtin_inf() : x < 0 ? __builtin_nan("") : __builtin_isfinite(x) ? scaled : x;
}
__AQLRT_INLINE double NAME(exp)(double x) { return NAME(scaled_exp)(x, 0, 0); }
__AQLRT_FUNCTION double NAME(exp2)(double x) {
    double bounded = NAME(bounded)(x), k = __builtin_rint(bounded);
    return __builtin_ldexp(1 + NAME(expm1_near_0)((bounded - k) * __AQLRT_LN2_HIGH), NAME(to_exponent)(k));
}
__AQLRT_INLINE double NAME(log)(double x) { return NAME(scaled_log)(x, 1, 0); }
__AQLRT_INLINE double NAME(log2)(double x) { return NAME(scaled_log)(x, 0x1.71547652b82fep0, 0x1.777d0ffda0d24p-56); }
__AQLRT_INLINE double NAME(log10)(double x) { return NAME(scaled_log)(x, 0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57); }
__AQLRT_INLINE double NAME(rsqrt)(double x) { return 1 / __builtin_sqrt(x); }
#endif

// e^(x * (high + low)).
__AQLRT_INLINE REAL NAME(exp_of_product)(REAL x, REAL high, REAL low) {
    EXACT
    REAL product = x * high;
    return NAME(scaled_exp)(product, CALL(fma)(x, high, -product) + x * low, 0);
}

__AQLRT_FUNCTION REAL NAME(exp10)(REAL x) {
    return NAME(exp_of_product)(x, PICK(0x1.26bb1cp1f, 0x1.26bb1bbb55516p1), PICK(-0x1.12aabap-25f, -0x1.f48ad494ea3e9p-53));
}

__AQLRT_FUNCTION REAL NAME(log1p)(REAL x) {
    EXACT
    REAL sum = 1 + x;
    if (sum == 1)
        return x;
    NAME(pair) log = NAME(precise_log)(sum);
    return sum > 0 && __builtin_isfinite(sum) ? log.high + (log.low + (x - (sum - 1)) / sum) : NAME(log)(sum);
}

__AQLRT_FUNCTION REAL NAME(pow)(REAL x, REAL y) {
    REAL base = CALL(fabs)(x), result;
    int is_whole = CALL(trunc)(y) == y, is_odd = is_whole && CALL(trunc)(y / 2) != y / 2;
    if (y == 0 || x == 1)
        return 1;
    if (x != x || y != y)
        return x + y;
    if (base == 1) {
        result = 1;
    } else if (base == 0 || __builtin_isinf(base) || __builtin_isinf(y)) {
        return CALL(copysign)((base > 1) == (y > 0) ? CALL(inf)() : 0, is_odd ? x : 1);
    } else {
        NAME(pair) log = NAME(precise_log)(base);
        result = NAME(exp_of_product)(y, log.high, log.low);
    }
    return x > 0 ? result : !is_whole ? CALL(nan)("") : is_odd ? -result : result;
}

__AQLRT_FUNCTION REAL NAME(cbrt)(REAL x) {
    if (x == 0 || !__builtin_isfinite(x))
        return x;
    int thirds = PICK(__builtin_amdgcn_frexp_expf, __builtin_amdgcn_frexp_exp)(x) / 3;
    REAL near_1 = CALL(ldexp)(CALL(fabs)(x), -3 * thirds);
    REAL root = __builtin_amdgcn_exp2f(__builtin_amdgcn_logf((float)near_1) * (1.0f / 3));
    for (int step = 0; step < PICK(1, 2); step++)
        root -= CALL(fma)(root * root, root, -near_1) / (3 * root * root);
    return CALL(copysign)(CALL(ldexp)(root, thirds), x);
}

__AQLRT_FUNCTION REAL NAME(hypot)(REAL x, REAL y) {
    int scale = PICK(__builtin_amdgcn_frexp_expf, __builtin_amdgcn_frexp_exp)(CALL(fmax)(CALL(fabs)(x), CALL(fabs)(y)));
    REAL a = CALL(ldexp)(x, -scale), b = CALL(ldexp)(y, -scale);
    return __builtin_isinf(x) || __builtin_isinf(y) ? CALL(inf)() : CALL(ldexp)(CALL(sqrt)(CALL(fma)(a, a, b * b)), scale);
}

// Circular functions.

// The sine of `quarters` quarter turns and `rest`, which is within pi/4.
__AQLRT_INLINE REAL NAME(sin_after)(int quarters, REAL rest) {
    REAL square = -rest * rest;
    REAL sine = CALL(fma)(rest * square, NAME(factorial_series)(square, 3, 2, PICK(4, 8)), rest);
    REAL cosine = CALL(fma)(square, NAME(factorial_series)(square, 2, 2, PICK(5, 8)), 1);
    REAL result = quarters & 1 ? cosine : sine;
    return quarters & 2 ? -result : result;
}

typedef struct {
    REAL rest;
    int quarters;
} NAME(angle);

// Of the magnitude of x.
__AQLRT_FUNCTION NAME(angle) NAME(reduce)(REAL x) {
    EXACT
    REAL size = CALL(fabs)(x), k = CALL(rint)(size * (REAL)0.6366197723675814);
    REAL rest = CALL(fma)(-k, __AQLRT_HALF_PI_LOW, CALL(fma)(-k, __AQLRT_HALF_PI, size));
    NAME(angle) angle = {CALL(fma)(-k, PICK(-0x1.ee59dap-50f, -0x1.f1976b7ed8fbcp-110), rest), (int)CALL(fmin)(k, 1 << 30)};
    if (size > PICK(0x1p17f, 0x1p30) && __builtin_isfinite(size)) {
        __aqlrt_angle large = __aqlrt_reduce_large(size);
        angle.rest = (REAL)large.rest, angle.quarters = large.quarters;
    }
    return angle;
}

__AQLRT_FUNCTION REAL NAME(sin)(REAL x) {
    NAME(angle) angle = NAME(reduce)(x);
    return CALL(copysign)(1, x) * NAME(sin_after)(angle.quarters, angle.rest);
}

__AQLRT_FUNCTION REAL NAME(cos)(REAL x) {
    NAME(angle) angle = NAME(reduce)(x);
    return NAME(sin_after)(angle.quarters + 1, angle.rest);
}

__AQLRT_FUNCTION REAL NAME(tan)(REAL x) {
    NAME(angle) angle = NAME(reduce)(x);
    return CALL(copysign)(1, x) * NAME(sin_after)(angle.quarters, angle.rest) / NAME(sin_after)(angle.quarters + 1, angle.rest);
}

// The sine of pi times the magnitude of x, after `quarters` more quarter turns. A result of 0 is positive.
__AQLRT_FUNCTION REAL NAME(sin_of_half_turns)(REAL x, int quarters) {
    EXACT
    REAL size = CALL(fabs)(x), in_quarters = 2 * (size - 2 * CALL(floor)(size / 2)), k = CALL(rint)(in_quarters);
    REAL rest = CALL(fma)(in_quarters - k, __AQLRT_HALF_PI, (in_quarters - k) * __AQLRT_HALF_PI_LOW);
    return NAME(sin_after)(NAME(to_exponent)(k) + quarters, rest) + 0;
}

__AQLRT_INLINE REAL NAME(sinpi)(REAL x) { return CALL(copysign)(1, x) * NAME(sin_of_half_turns)(x, 0); }
__AQLRT_INLINE REAL NAME(cospi)(REAL x) { return NAME(sin_of_half_turns)(x, 1); }

__AQLRT_FUNCTION REAL NAME(atan2)(REAL y, REAL x) {
    EXACT
    REAL a = CALL(fabs)(x), b = CALL(fabs)(y), low = CALL(fmin)(a, b), high = CALL(fmax)(a, b);
    REAL ratio = high == 0 ? 0 : low == high ? 1 : low / high;
    // The angle is some eighths of a turn, plus or minus the arctangent of a number within 1/2.
    int eighths = ratio > (REAL)0.5;
    REAL t = eighths ? (ratio - 1) / (ratio + 1) : ratio;
    REAL rest = CALL(fma)(-t * t * t, NAME(odd_series)(-t * t, 3, PICK(11, 25)), t);
    if (b > a)
        eighths = 2 - eighths, rest = -rest;
    if (__builtin_signbit(x))
        eighths = 4 - eighths, rest = -rest;
    REAL angle = CALL(fma)(eighths, __AQLRT_HALF_PI / 2, CALL(fma)(eighths, __AQLRT_HALF_PI_LOW / 2, rest));
    return x != x || y != y ? x + y : CALL(copysign)(angle, y);
}

__AQLRT_INLINE REAL NAME(atan)(REAL x) { return NAME(atan2)(x, 1); }
__AQLRT_INLINE REAL NAME(asin)(REAL x) { return NAME(atan2)(x, CALL(sqrt)(CALL(fma)(-x, x, 1))); }
__AQLRT_INLINE REAL NAME(acos)(REAL x) { return NAME(atan2)(CALL(sqrt)(CALL(fma)(-x, x, 1)), x); }

// Hyperbolic functions. Past 20, e^-x is lost beside e^x.

__AQLRT_FUNCTION REAL NAME(sinh)(REAL x) {
    REAL size = CALL(fabs)(x), grown = NAME(expm1)(size);
    return CALL(copysign)(size > 20 ? NAME(scaled_exp)(size, 0, -1) : (grown + grown / (grown + 1)) / 2, x);
}

__AQLRT_FUNCTION REAL NAME(cosh)(REAL x) {
    REAL halved = NAME(scaled_exp)(CALL(fabs)(x), 0, -1);
    return halved + (REAL)0.25 / halved;
}

__AQLRT_FUNCTION REAL NAME(tanh)(REAL x) {
    REAL size = CALL(fabs)(x), grown = NAME(expm1)(size > 20 ? 40 : 2 * size);
    return CALL(copysign)(size > 1 ? 1 - 2 / (grown + 2) : grown / (grown + 2), x);
}

__AQLRT_FUNCTION REAL NAME(asinh)(REAL x) {
    REAL size = CALL(fabs)(x);
    if (size > 1 << 28)
        return CALL(copysign)(NAME(log)(size) + __AQLRT_LN2_HIGH, x);
    return CALL(copysign)(NAME(log1p)(size + x * x / (1 + CALL(sqrt)(CALL(fma)(x, x, 1)))), x);
}

__AQLRT_FUNCTION REAL NAME(acosh)(REAL x) {
    if (x > 1 << 28)
        return NAME(log)(x) + __AQLRT_LN2_HIGH;
    return x < 1 ? CALL(nan)("") : NAME(log1p)((x - 1) + CALL(sqrt)(CALL(fma)(x, x, -1)));
}

__AQLRT_FUNCTION REAL NAME(atanh)(REAL x) {
    REAL size = CALL(fabs)(x);
    return size > 1 ? CALL(nan)("") : CALL(copysign)(NAME(log1p)(2 * size / (1 - size)) / 2, x);
}

// The error function.

// For x of 0 or more. The polynomial is the Chebyshev fit to (1 + 2x) e^(x^2) erfc(x) in (x - 3) / (x + 3), as in
// Shepherd and Laframboise's method, for x up to where the result vanishes: 10.1 and 27.3.
__AQLRT_FUNCTION REAL NAME(erfc_of_positive)(REAL x) {
#if __AQLRT_BITS == 32
    const float fit[] = {-0.000277326922f, -0.000798339142f, 0.00199447459f, 0.00257943468f, -0.0237902342f, 0.0682935098f,
                         -0.119272653f, 0.129646576f, -0.0475622805f, -0.135621143f, 1.25300806f};
#else
    const double fit[] = {
        -1.1059914909949019e-09, -6.5762412977454361e-09, -5.7242407720624152e-09, 4.1467315986337304e-08,
        8.9905552642905975e-08, -1.4453153206074837e-07, -6.059505714776503e-07, 3.6096691981824746e-07,
        3.4664301311254177e-06, -7.3428371831115937e-07, -2.0098395398641407e-05, 4.9505798951028341e-06,
        0.00012509883812561988, -0.00010516006532306349, -0.00077983219441327741, 0.0018886903981200889,
        0.0025293918089402587, -0.023770514921896548, 0.068308027344339495, -0.11927366341517182,
        0.1296451587027522, -0.04756229435345298, -0.13562110612458111, 1.2530080582697296};
#endif
    REAL q = (x - 3) / (x + 3), sum = fit[0];
#pragma unroll
    for (unsigned index = 1; index < sizeof fit / sizeof *fit; index++)
        sum = CALL(fma)(sum, q, fit[index]);
    return x > 28 ? 0 : sum / CALL(fma)(2, x, 1) * NAME(exp_of_product)(-x, x, 0);
}

__AQLRT_FUNCTION REAL NAME(erfc)(REAL x) {
    REAL tail = NAME(erfc_of_positive)(CALL(fabs)(x));
    return x == 0 ? 1 : x < 0 ? 2 - tail : tail;
}

__AQLRT_FUNCTION REAL NAME(erf)(REAL x) {
    if (!(CALL(fabs)(x) < 1))
        return CALL(copysign)(1 - NAME(erfc_of_positive)(CALL(fabs)(x)), x);
    // 2 / sqrt(pi) times the sum of (-x^2)^k x / (k! (2k + 1)).
    REAL sum = 0;
#pragma unroll
    for (int k = PICK(10, 18); k >= 0; k--) {
        double coefficient = 1.1283791670955126 / (2 * k + 1);
#pragma unroll
        for (int factor = 2; factor <= 18; factor++)
            coefficient /= factor <= k ? factor : 1;
        sum = CALL(fma)(sum, -x * x, (REAL)coefficient);
    }
    return sum * x;
}

// Exact functions.

__AQLRT_FUNCTION REAL NAME(fmod)(REAL x, REAL y) {
    REAL rest = CALL(fabs)(x), divisor = CALL(fabs)(y);
    if (!__builtin_isfinite(x) || !(divisor > 0))
        return CALL(nan)("");
    // Each round takes off the largest divisor * 2^k that fits, which rounds nothing.
    while (rest >= divisor) {
        int k = PICK(__builtin_amdgcn_frexp_expf, __builtin_amdgcn_frexp_exp)(rest) -
                PICK(__builtin_amdgcn_frexp_expf, __builtin_amdgcn_frexp_exp)(divisor);
        rest -= CALL(ldexp)(divisor, k - (CALL(ldexp)(divisor, k) > rest));
    }
    return CALL(copysign)(rest, x);
}

__AQLRT_FUNCTION REAL NAME(remainder)(REAL x, REAL y) {
    EXACT
    REAL divisor = CALL(fabs)(y), rest = NAME(fmod)(CALL(fabs)(x), 2 * divisor);
    // A tie goes to the even multiple: 0, and then 2.
    if (rest > divisor - rest) {
        rest -= divisor;
        rest -= rest >= divisor - rest ? divisor : 0;
    }
    return CALL(copysign)(1, x) * rest;
}

__AQLRT_INLINE REAL NAME(fdim)(REAL x, REAL y) { return x <= y ? 0 : x - y; }

__AQLRT_FUNCTION REAL NAME(nextafter)(REAL x, REAL y) {
    typedef __typeof__(PICK(0, 0l)) bits;
    REAL next = __builtin_bit_cast(REAL, __builtin_bit_cast(bits, x) + (x == 0 || (x < y) == (x > 0) ? 1 : -1));
    return x != x || y != y ? x + y : x == y ? y : x == 0 ? CALL(copysign)(next, y) : next;
}

#undef __AQLRT_BITS
#undef __AQLRT_LN2_HIGH
#undef __AQLRT_LN2_LOW
#undef __AQLRT_HALF_PI
#undef __AQLRT_HALF_PI_LOW
#pragma pop_macro("REAL")
#pragma pop_macro("NAME")
#pragma pop_macro("CALL")
#pragma pop_macro("PICK")
#pragma pop_macro("EXACT")
