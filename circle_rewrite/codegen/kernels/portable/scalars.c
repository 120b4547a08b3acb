/* The functions of single elements that are more than one expression. */

#include "arithmetic.h"

/* Halves go away from zero, and what is no number becomes the lowest step. */
static inline int32_t quantize(float x, float scale, int32_t low, int32_t high) {
    const float steps = x / scale;
    if (!(steps > (float)low)) return low;
    if (steps >= (float)high) return high;
    const int32_t whole = (int32_t)steps;
    const float rest = steps - (float)whole;
    return whole + (rest >= 0.5f) - (rest <= -0.5f);
}

/* Beyond the range of the type, the nearest number that it has. */
static inline int64_t truncated(float x, int64_t low, int64_t high) {
    return !(x > (float)low) ? low : x >= (float)high ? high : (int64_t)x;
}

static inline float floor_mod(float x, float y) {
    const float rest = fmodf(x, y);
    return rest != 0 && (y < 0) != (rest < 0) ? rest + y : rest;
}

static inline float round_to_even(float x) {
    const float below = floorf(x), rest = x - below;
    return rest < 0.5f || (rest == 0.5f && fmodf(below, 2) == 0) ? below : below + 1;
}

static inline float logistic(float x) {
    return x > 16.619047f ? 1 : x < -9 ? expf(x) : 1 / (1 + expf(-x));
}

/* Division by 0 gives 0, and nothing traps. */
static inline int32_t divide(int32_t x, int32_t y) {
    return y == 0 ? 0 : y == -1 ? (int32_t)(0 - (uint32_t)x) : x / y;
}

/* Of numbers that count from their zero points. */
static int32_t divide_steps(int32_t x, int32_t y, int32_t multiplier, int32_t shift) {
    if (y == 0) return x == 0 ? 0 : x < 0 ? INT32_MIN : INT32_MAX;
    if (y < 0) x = -x, y = -y;
    const int32_t spare = leading_zeros((uint32_t)(x < 0 ? ~x : x)) - 1;
    const int32_t quotient = rescale(x, normalized_reciprocal(y), spare);
    shift += leading_zeros((uint32_t)y) - 31 - spare;
    if (shift < -31) return quotient < 0 ? -1 : 1; /* The interpreter's rounding mask overflows. */
    return rescale(quotient, multiplier, shift < 31 ? shift : 31);
}

static int32_t inverse_root_steps(int32_t x, int32_t multiplier, int32_t shift) {
    if (x <= 0) return INT32_MAX;
    const struct scaling root = inverse_root(x);
    return rescale(rescale(1, root.multiplier, root.shift + 20), multiplier,
                   clamp(shift - 20, -32, 31));
}
