/* Operators that need all of an axis: `count` elements, `step` apart. DATA and RESULT are types. */

#include "arithmetic.h"

static inline DATA largest(const DATA *in, int32_t count) {
    DATA best = in[0];
    for (int32_t i = 1; i < count; i++) best = in[i] > best ? in[i] : best;
    return best;
}

static void softmax_float(const float *in, float *out, int32_t count, float beta) {
    const float top = largest(in, count);
    float sum = 0;
    for (int32_t i = 0; i < count; i++) sum += out[i] = expf((in[i] - top) * beta);
    for (int32_t i = 0; i < count; i++) out[i] /= sum;
}

static void log_softmax_float(const float *in, float *out, int32_t count) {
    const float top = largest(in, count);
    float sum = 0;
    for (int32_t i = 0; i < count; i++) sum += expf(in[i] - top);
    const float logarithm = logf(sum);
    for (int32_t i = 0; i < count; i++) out[i] = in[i] - top - logarithm;
}

/* `powers` has exp() in Q0 for the first `known` distances below the top. The sum is in Q12. */
static int32_t sum_of_powers(const int8_t *in, int32_t count, int32_t top, const int32_t *powers,
                             int32_t known) {
    int64_t sum = 0;
    for (int32_t i = 0; i < count; i++) {
        if (top - in[i] < known) sum += shift_right(powers[top - in[i]], 12);
    }
    return saturate(sum);
}

static void softmax_int8(const int8_t *in, RESULT *out, int32_t count, const int32_t *powers,
                         int32_t known) {
    const int32_t bits = 8 * (int32_t)sizeof(RESULT), half = INT32_C(1) << (bits - 1);
    const int32_t top = largest(in, count), sum = sum_of_powers(in, count, top, powers, known);
    const int32_t inverse = normalized_reciprocal(sum);
    const int32_t shift = clamp(43 - leading_zeros((uint32_t)sum) - bits, 1, 32);
    for (int32_t i = 0; i < count; i++) {
        const int32_t power = top - in[i] < known ? powers[top - in[i]] : 0;
        out[i] =
            (RESULT)clamp(shift_right(high_product(inverse, power), shift) - half, -half, half - 1);
    }
}

/* Of two scores only the difference counts. The table has the first one's result for each. */
static void softmax_of_two(const int8_t *in, int8_t *out, int32_t pairs, const int8_t *results) {
    for (const int8_t *end = in + 2 * pairs; in != end; in += 2, out += 2) {
        const int32_t difference = in[0] - in[1];
        out[0] = results[255 + difference];
        out[1] = results[255 - difference];
    }
}

/* From Q12 to Q5. x is 2^(n + 1/4) * r with r in [sqrt(1/2), 1), whose logarithm is taken as a
 * rational function. */
static int32_t logarithm_of(int32_t x) {
    const int32_t root_half = 1518500250, centre = 1805811301, quarter = INT32_C(1) << 23;
    const int32_t spare = leading_zeros((uint32_t)x) - 1;
    const int32_t spare_below = leading_zeros((uint32_t)high_product(x, root_half)) - 1;
    const int32_t above = shift_left(high_product(shift_left(x, spare), root_half), 1);
    const int32_t below = shift_left(x, spare_below), r = above < below ? above : below;
    const int32_t n_above = (11 - spare) * 4 + 1, n_below = (12 - spare_below) * 4 - 1;
    const int32_t exponent = (n_above > n_below ? n_above : n_below) * quarter;
    const int32_t mean = (int32_t)(((int64_t)r + centre + 1) / 2), d = 2 * (r - centre);
    const int32_t square = high_product(d, d);
    const int32_t numerator = high_product(d, r) + high_product(high_product(d, square), 117049297);
    const int32_t slope = 1057819769 + d + high_product(127690142, square);
    const int32_t inverse =
        reciprocal_of_one_plus(high_product(mean, slope) + high_product(638450708, d));
    return shift_left(
        high_product(exponent, 1488522236) + high_product(shift_right(numerator, 6), inverse), 1);
}

static void log_softmax_int8(const int8_t *in, int8_t *out, int32_t count, const int32_t *powers,
                             int32_t known, int32_t multiplier, int32_t shift) {
    const int32_t top = largest(in, count);
    const int32_t logarithm = logarithm_of(sum_of_powers(in, count, top, powers, known));
    for (int32_t i = 0; i < count; i++) {
        const int32_t distance =
            top - in[i] < known ? rescale(in[i] - top, multiplier, shift) : INT32_MIN / 2;
        const int32_t bounded = clamp(distance, INT32_MIN / 2, 0) - logarithm;
        out[i] = (int8_t)clamp(shift_right(bounded, 22) + 127, -128, 127);
    }
}

/* A table of 513 entries over all of int16, read between its entries. */
static inline int32_t interpolate(const int16_t *entries, int32_t x) {
    x = clamp(x, INT16_MIN, INT16_MAX);
    const int16_t *at = entries + 256 + (x >> 7);
    return at[0] + (((at[1] - at[0]) * (x & 127) + 64) >> 7);
}

static void softmax_int16(const int16_t *in, int16_t *out, int32_t count, const int16_t *powers,
                          const int16_t *inverses, int32_t multiplier, int32_t shift) {
    const int32_t top = largest(in, count);
    int64_t sum = 0;
    for (int32_t i = 0; i < count; i++) {
        sum += out[i] = (int16_t)interpolate(
            powers, wrapping_add(rescale(in[i] - top, multiplier, shift), 32767));
    }
    const int32_t spare = leading_zeros((uint32_t)saturate(sum)) - 1;
    const int32_t inverse =
        interpolate(inverses, saturate((((sum << spare) + 8192) >> 14) - 98304));
    for (int32_t i = 0; i < count; i++) {
        out[i] = (int16_t)clamp(scale16(out[i], inverse, 30 - spare), 0, INT16_MAX);
    }
}

static void normalize_float(const float *in, float *out, int32_t count) {
    float sum = 0;
    for (int32_t i = 0; i < count; i++) sum += in[i] * in[i];
    const float length = clamp_float(sqrtf(sum), 1e-6f, INFINITY);
    for (int32_t i = 0; i < count; i++) out[i] = in[i] / length;
}

static void normalize_int8(const int8_t *in, int8_t *out, int32_t count, int32_t zero) {
    int32_t sum = 0;
    for (int32_t i = 0; i < count; i++) sum = wrapping_add(sum, (in[i] - zero) * (in[i] - zero));
    const struct scaling root = inverse_root(sum);
    for (int32_t i = 0; i < count; i++) {
        out[i] = (int8_t)clamp(rescale(in[i] - zero, root.multiplier, root.shift + 7), -128, 127);
    }
}

static inline int never(DATA x) { return (void)x, 0; }

/* The first of the best, by the comparison BEATS. What IS_NAN loses to any number. */
static void position_of_best(const DATA *in, RESULT *out, int32_t count, int32_t step) {
    int32_t best = 0;
    for (int32_t i = 1; i < count; i++) {
        const DATA x = in[i * step], y = in[best * step];
        if (x BEATS y || (IS_NAN(y) && !IS_NAN(x))) best = i;
    }
    *out = (RESULT)best;
}

/* A negative step runs backwards. */
static void running_sum_float(const float *in, float *out, int32_t count, int32_t step,
                              int32_t is_exclusive) {
    float sum = 0;
    for (int32_t i = 0; i < count; i++) {
        const float before = sum;
        sum += in[i * step];
        out[i * step] = is_exclusive ? before : sum;
    }
}

/* Sums count in steps of 2^-19. The interpreter starts them as if after a stored 0. */
static void running_sum_int8(const int8_t *in, int8_t *out, int32_t count, int32_t step,
                             int32_t is_exclusive, int32_t in_zero, int32_t multiplier,
                             int32_t shift, int32_t out_zero) {
    int32_t sum = -in_zero * (INT32_C(1) << 19);
    for (int32_t i = 0; i < count; i++) {
        const int32_t before = sum;
        sum = wrapping_add(sum, (in[i * step] - in_zero) * (INT32_C(1) << 19));
        const int32_t steps = rescale(is_exclusive ? before : sum, multiplier, shift);
        out[i * step] = (int8_t)clamp(wrapping_add(steps, out_zero), -128, 127);
    }
}
