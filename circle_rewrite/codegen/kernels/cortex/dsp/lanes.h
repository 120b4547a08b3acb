/* Four channels at a time: bytes in one register, or words in four. */

#include "../../portable/arithmetic.h"

#define BYTE_VECTOR uint32_t

#define BYTE_LANES 4

static inline BYTE_VECTOR same_bytes(int32_t byte) { return (uint8_t)byte * 0x01010101u; }

/* Of `count` that are there. */
static inline BYTE_VECTOR load_bytes(const int8_t *in, int32_t count) {
    BYTE_VECTOR bytes = 0;
    memcpy(&bytes, in, count < 4 ? (size_t)count : 4);
    return bytes;
}

static inline void store_bytes(int8_t *out, BYTE_VECTOR bytes, int32_t count) {
    memcpy(out, &bytes, count < 4 ? (size_t)count : 4);
}

/* SEL reads the flags that SSUB8 sets, and only one statement keeps the two together. */
static inline BYTE_VECTOR select_bytes(BYTE_VECTOR a, BYTE_VECTOR b, BYTE_VECTOR if_greater,
                                       BYTE_VECTOR otherwise) {
    BYTE_VECTOR chosen;
    __asm__("ssub8 %0, %1, %2\n sel %0, %3, %4"
            : "=&r"(chosen)
            : "r"(a), "r"(b), "r"(if_greater), "r"(otherwise)
            : "cc");
    return chosen;
}

static inline BYTE_VECTOR greater_bytes(BYTE_VECTOR a, BYTE_VECTOR b) {
    return select_bytes(a, b, a, b);
}

static inline BYTE_VECTOR lesser_bytes(BYTE_VECTOR a, BYTE_VECTOR b) {
    return select_bytes(a, b, b, a);
}

struct four_words {
    int32_t a, b, c, d;
};

#define FOUR_WORDS struct four_words

static inline FOUR_WORDS four_of(int32_t a, int32_t b, int32_t c, int32_t d) {
    const FOUR_WORDS four = {a, b, c, d};
    return four;
}

static inline FOUR_WORDS same_four(int32_t x) { return four_of(x, x, x, x); }

static inline FOUR_WORDS widen_four(const int8_t *in) {
    return four_of(in[0], in[1], in[2], in[3]);
}

static inline FOUR_WORDS load_four(const int32_t *in) {
    return four_of(in[0], in[1], in[2], in[3]);
}

static inline void store_four(int32_t *out, FOUR_WORDS x) {
    out[0] = x.a, out[1] = x.b, out[2] = x.c, out[3] = x.d;
}

static inline FOUR_WORDS plus_four(FOUR_WORDS x, FOUR_WORDS y) {
    return four_of(x.a + y.a, x.b + y.b, x.c + y.c, x.d + y.d);
}

static inline FOUR_WORDS greater_four(FOUR_WORDS x, FOUR_WORDS y) {
    return four_of(x.a > y.a ? x.a : y.a, x.b > y.b ? x.b : y.b, x.c > y.c ? x.c : y.c,
                   x.d > y.d ? x.d : y.d);
}

static inline FOUR_WORDS lesser_four(FOUR_WORDS x, FOUR_WORDS y) {
    return four_of(x.a < y.a ? x.a : y.a, x.b < y.b ? x.b : y.b, x.c < y.c ? x.c : y.c,
                   x.d < y.d ? x.d : y.d);
}

static inline FOUR_WORDS rescale_four(FOUR_WORDS x, int32_t multiplier, int32_t shift) {
    return four_of(rescale(x.a, multiplier, shift), rescale(x.b, multiplier, shift),
                   rescale(x.c, multiplier, shift), rescale(x.d, multiplier, shift));
}

static inline int8_t narrow(int32_t x, int32_t low, int32_t high, int32_t zero) {
    return (int8_t)(clamp(x, low - zero, high - zero) + zero);
}

/* The limits are those of the stored results. */
static inline void narrow_four(int8_t *out, FOUR_WORDS x, int32_t low, int32_t high, int32_t zero) {
    out[0] = narrow(x.a, low, high, zero), out[1] = narrow(x.b, low, high, zero);
    out[2] = narrow(x.c, low, high, zero), out[3] = narrow(x.d, low, high, zero);
}
