/* The arithmetic that all kernels share. "Q4" is a fraction of 32 bits with 4 integer bits.
 * Shifting a negative number to the right is taken to keep its sign, as all compilers do. */

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The arena holds other types at other times, which the optimizer must not see in one function. */
#if defined(__GNUC__)
#define NOT_INLINED __attribute__((noinline))
#else
#define NOT_INLINED
#endif

#ifdef __cplusplus
#define ALIGNED(bytes) alignas(bytes)
#else
#define ALIGNED(bytes) _Alignas(bytes)
#endif

/* Hides that two rows lie in one buffer. GCC 12 would address one from the other with a null base,
 * take that for a null access, and drop the whole layer. */
static inline uint8_t *row_at(uint8_t *address) {
#if defined(__GNUC__)
    __asm__("" : "+r"(address));
#endif
    return address;
}

static inline int32_t clamp(int32_t x, int32_t low, int32_t high) {
    return x < low ? low : x > high ? high : x;
}

static inline float clamp_float(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

static inline int32_t saturate(int64_t x) {
    return x < INT32_MIN ? INT32_MIN : x > INT32_MAX ? INT32_MAX : (int32_t)x;
}

static inline int32_t wrapping_add(int32_t a, int32_t b) {
    return (int32_t)((uint32_t)a + (uint32_t)b);
}

/* a * b / 2^31, with halves rounded up. */
static inline int32_t high_product(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (INT32_C(1) << 30)) >> 31);
}

/* x / 2^bits for 1 to 32 bits, with halves rounded away from zero. x is above INT32_MIN,
 * and for one bit below INT32_MAX. */
static inline int32_t shift_right(int32_t x, int32_t bits) {
    return (((x + (x >> 31)) >> (bits - 1)) + 1) >> 1;
}

static inline int32_t shift_left(int32_t x, int32_t bits) {
    return saturate((int64_t)x * ((int64_t)1 << bits));
}

/* x * multiplier * 2^(shift - 31), rounded twice. */
static inline int32_t rescale(int32_t x, int32_t multiplier, int32_t shift) {
    if (shift >= 0) return high_product((int32_t)((uint32_t)x << shift), multiplier);
    return shift_right(high_product(x, multiplier), -shift);
}

/* The same for a sum of 48 bits: rounded once, with the upper half of the multiplier. */
static inline int32_t rescale_wide(int64_t x, int32_t multiplier, int32_t shift) {
    int32_t upper = multiplier < 0x7FFF0000 ? (multiplier + 0x8000) >> 16 : 0x7FFF;
    int64_t product = (int64_t)((uint64_t)x * (uint64_t)upper);
    return (int32_t)(((product >> (14 - shift)) + 1) >> 1);
}

static inline int32_t leading_zeros(uint32_t x) {
    int32_t count = 0;
    for (int32_t bits = 16; bits; bits /= 2) {
        if (x >> (32 - bits) == 0) {
            count += bits;
            x <<= bits;
        }
    }
    return count + (x == 0);
}

/* 1 / (1 + x) from Q0 to Q0, by three steps of Newton's method in Q2. */
static int32_t reciprocal_of_one_plus(int32_t x) {
    int32_t half = (int32_t)(((int64_t)x + INT32_MAX + 1) >> 1);
    int32_t guess = 1515870810 + high_product(half, -1010580540); /* 48/17 - 32/17 * half */
    for (int step = 0; step < 3; step++) {
        int32_t error = (INT32_C(1) << 29) - high_product(half, guess);
        guess += shift_left(high_product(guess, error), 2);
    }
    return shift_left(guess, 1);
}

/* The reciprocal in Q0 of a positive number that is first shifted into [1, 2). */
static inline int32_t normalized_reciprocal(int32_t x) {
    return reciprocal_of_one_plus(
        (int32_t)(((uint32_t)x << leading_zeros((uint32_t)x)) & INT32_MAX));
}

struct scaling {
    int32_t multiplier, shift;
};

/* 1 / sqrt(x), by five steps of Newton's method in Q3. */
static struct scaling inverse_root(int32_t x) {
    struct scaling result = {INT32_MAX, 0};
    if (x <= 1) return result;
    int32_t shift = -11, root = INT32_C(1) << 28;
    for (; x >= INT32_C(1) << 29; x /= 4) shift--;
    for (; x < INT32_C(1) << 27; x *= 4) shift++;
    int32_t half = shift_right(x >> 1, 1);
    for (int step = 0; step < 5; step++) {
        int32_t cube = shift_left(high_product(high_product(root, root), root), 6);
        root = shift_left(high_product(INT32_C(3) << 27, root) - high_product(half, cube), 3);
    }
    root = high_product(root, 1518500250); /* sqrt(1/2) */
    result.multiplier = shift > 0 ? root << shift : root;
    result.shift = shift > 0 ? 0 : shift;
    return result;
}

/* A table of the logistic function at steps of 1/24, read between its entries. */
static inline int32_t on_curve(const uint16_t *curve, int32_t x, int32_t bits, int32_t beyond) {
    int32_t size = x < 0 ? -x : x, entry = size >> bits, rest = size - (entry << bits);
    if (entry >= 255) return beyond;
    return ((int32_t)curve[entry] << bits) + rest * (curve[entry + 1] - curve[entry]);
}

/* From steps of 1/12288 to steps of 1/32768. */
static inline int32_t logistic16(const uint16_t *curve, int32_t x) {
    int32_t upper = on_curve(curve, x, 9, INT32_C(0x7FFF) << 10);
    return (x >= 0 ? upper + 512 : (INT32_C(1) << 25) - upper + 511) >> 10;
}

static inline int32_t tanh16(const uint16_t *curve, int32_t x) {
    int32_t upper = on_curve(curve, x, 8, INT32_C(0xFFFF) << 8) - (INT32_C(1) << 23);
    return (x >= 0 ? upper + 128 : 127 - upper) >> 8;
}

/* x * factor / 2^bits, with halves rounded up. */
static inline int32_t scale16(int32_t x, int32_t factor, int32_t bits) {
    return (x * factor + ((INT32_C(1) << bits) >> 1)) >> bits;
}
