/* exp, tanh, the logistic function and log, lane by lane. Each passes NaN on and is within
 * 4 units in the last place of the true value (test_kernels.py), except that a value
 * below twice the smallest normal number may come out as zero. */

#define MANTISSA_BITS BY_TYPE(23, 52)
#define EXPONENT_BIAS BY_TYPE(127, 1023)
/* Adding this rounds to an integer, and leaves that integer in the low bits. */
#define ROUNDER BY_TYPE(0x1.8p23f, 0x1.8p52)
/* ln 2 in two parts; the first is short enough that its multiples are exact. */
#define LN2_HIGH BY_TYPE(0x1.62e4p-1f, 0x1.62e42fee00000p-1)
#define LN2_LOW BY_TYPE(0x1.7f7d1cp-20f, 0x1.a39ef35793c76p-33)

/* Horner's rule on the even terms and on the odd ones, which need not wait for each other. */
INLINE vec v_polynomial(vec x, const double *coefficients, int count)
{
    vec sums[2];
    UNROLL for (int i = count - 1; i >= 0; i--) {
        const vec term = v_set((real)coefficients[i]);
        sums[i % 2] = i + 2 < count ? v_fma(sums[i % 2], x * x, term) : term;
    }
    return v_fma(sums[1], x, sums[0]);
}

/* Write x = n ln 2 + r with |r| <= ln 2 / 2. Return exp(r) - 1, and 2^(n + shift). */
INLINE vec reduced_expm1(vec x, int shift, vec *power)
{
    static const double taylor[] = {
        1. / 2,     1. / 6,      1. / 24,      1. / 120,      1. / 720,       1. / 5040,
        1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800,
    };
    const vec rounder = v_set(ROUNDER + EXPONENT_BIAS + shift);
    vec rounded = v_fma(x, v_set((real)1.4426950408889634), rounder), n = rounded - rounder;
    vec r = v_fma(n, v_set(-LN2_LOW), v_fma(n, v_set(-LN2_HIGH), x));
    *power = (vec)((bits)rounded << MANTISSA_BITS);
    return v_fma(v_polynomial(r, taylor, BY_TYPE(6, 12)), r * r, r);
}

/* exp(x) for x <= 0. It is zero from about the smallest normal number down. The sum comes
 * first because, without a fused multiply-add, rest * power alone could be flushed to zero. */
INLINE vec v_exp_negative(vec x)
{
    const real lowest = (real)(-EXPONENT_BIAS * 0.6931471805599453);
    vec power, rest = reduced_expm1(v_max(v_set(lowest), x), 0, &power);
    return (1 + rest) * power;
}

/* The power is halved and the result doubled, so that overflow comes at the right place. */
INLINE vec v_exp(vec x)
{
    const real lowest = (real)((1 - EXPONENT_BIAS) * 0.6931471805599453);
    x = v_min(v_set(BY_TYPE(89, 710)), v_max(v_set(lowest), x));
    vec power, rest = reduced_expm1(x, -1, &power);
    return (1 + rest) * power * 2;
}

/* tanh |x| = e / (e + 2) with e = exp(2|x|) - 1, which loses nothing near zero. */
INLINE vec v_tanh(vec x)
{
    vec size = v_min(v_set(20), v_abs(x));
    vec power, rest = reduced_expm1(size + size, 0, &power);
    vec e = v_fma(rest, power, power - 1);
    return (vec)((bits)(e / (e + 2)) | sign_of(x));
}

/* The logistic function of x, given decay = exp(-|x|), which cannot overflow. */
INLINE vec logistic_from(vec x, vec decay)
{
    return v_select(x >= 0, v_set(1), decay) / (1 + decay);
}

INLINE vec v_logistic(vec x) { return logistic_from(x, v_exp_negative(-v_abs(x))); }

/* log((1 + s) / (1 - s)) = 2 (s + s^3/3 + s^5/5 + ...), from `terms` terms after the first. */
INLINE vec twice_atanh(vec s, int terms)
{
    static const double series[] = {
        2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11, 2. / 13, 2. / 15, 2. / 17,
        2. / 19, 2. / 21, 2. / 23, 2. / 25, 2. / 27, 2. / 29, 2. / 31,
    };
    vec square = s * s;
    return v_fma(v_polynomial(square, series, terms), square * s, s + s);
}

/* log(1 + x) for 0 <= x <= 1. */
INLINE vec v_log1p(vec x) { return twice_atanh(x / (x + 2), BY_TYPE(6, 15)); }

/* log(x) for a positive normal x = 2^n m, with m between sqrt(1/2) and sqrt(2). */
INLINE vec v_log(vec x)
{
    const bits one = (bits)v_set(1), low_end = (bits)v_set((real)0.7071067811865476);
    bits exponent = ((bits)x + (one - low_end)) >> MANTISSA_BITS;
    vec m = (vec)((bits)x - (exponent << MANTISSA_BITS) + one);
    vec n = (vec)((bits)v_set(ROUNDER) + exponent) - (ROUNDER + EXPONENT_BIAS);
    vec log_m = twice_atanh((m - 1) / (m + 1), BY_TYPE(4, 10));
    return v_fma(n, v_set(LN2_HIGH), v_fma(n, v_set(LN2_LOW), log_m)) + (x - x);
}

/* The normal distribution's tail beyond x >= 0, divided by exp(-x^2 / 2): a Chebyshev fit in
 * t = 4 / (x + 4), good to the last place until the tail underflows. */
INLINE vec scaled_normal_tail(vec x)
{
    static const double fit[] = {
#if REAL_BITS == 32
        0.18882128, 0.15197412, 0.0967844641, 0.0466313772, 0.0150983548, 0.00187933542,
        -0.000868103053, -0.000392955145, 3.17541603e-05, 4.03803629e-05,
#else
        0.18882128260393788, 0.15197416049297294, 0.09678435018555516, 0.046630464489922446,
        0.015099143722653004, 0.0018850472414389987, -0.0008699230901467006,
        -0.0004077046111665399, 3.33360595736947e-05, 5.7773711022855994e-05,
        -4.769455835900774e-07, -8.786080869813394e-06, 1.7868494438004595e-07,
        1.4798450138193563e-06, -1.561614240033145e-07, -2.552119506371293e-07,
        6.580826776570954e-08, 3.890477641812407e-08, -1.907958115288295e-08,
        -3.889265457561188e-09, 3.5357457662001774e-09, 5.6932148619393886e-11,
        -2.7276938953606097e-10,
#endif
    };
    const vec t = 4 / (x + 4);
    return t * v_polynomial(t + t - 1, fit, sizeof fit / sizeof *fit);
}
