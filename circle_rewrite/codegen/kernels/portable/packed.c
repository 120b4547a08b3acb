/* From packed weights to bytes, in blocks of 32. Indices have BITS bits, the lowest first. */

#include "arithmetic.h"

#define WORDS(load) {load(0), load(1), load(2), load(3), load(4), load(5), load(6)}

#define EIGHT(f, i) (f(i), f(i + 1), f(i + 2), f(i + 3), f(i + 4), f(i + 5), f(i + 6), f(i + 7))

static inline uint32_t word_at(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, 4);
    return word;
}

#define LANES_AT(n) (n < BITS ? word_at(packed + 4 * n) : 0)

#define LOW_BITS(count) (0x01010101u * ((1u << (count)) - 1))

/* How many bits of index i are in the byte where it starts. */
#define HEAD(i) ((i) * BITS % 8 + BITS > 8 ? 8 - (i) * BITS % 8 : BITS)

#define LOWER_PART(i) (w[(i) * BITS / 8] >> (i) * BITS % 8 & LOW_BITS(HEAD(i)))

#define UPPER_PART(i) \
    (w[((i) * BITS + BITS - 1) / 8] << HEAD(i) & (LOW_BITS(BITS) - LOW_BITS(HEAD(i))))

#define SPREAD(i) (to[i] = (LOWER_PART(i) + UPPER_PART(i) + offset) ^ 0x80808080u)

/* A weight is `least` plus its index. Each byte of a word is a lane with indices of its own. */
NOT_INLINED static void unpack_range(const uint8_t *packed, uint32_t *to, int32_t blocks,
                                     int32_t least) {
    const uint32_t offset = 0x01010101u * (uint32_t)(least + 128);
    for (; blocks; blocks--, packed += 4 * BITS, to += 8) {
        const uint32_t w[] = WORDS(LANES_AT);
        EIGHT(SPREAD, 0);
    }
}

#define WORD_AT(n) (n < BITS ? packed[n] : 0)

#define UPPER_BITS(first) \
    ((first) % 32 + BITS > 32 ? w[((first) + BITS - 1) / 32] << (32 - (first) % 32) % 32 : 0)

#define INDEX(first) ((w[(first) / 32] >> (first) % 32 | UPPER_BITS(first)) & ((1u << BITS) - 1))

#define LOOK_UP(i) (to[i] = own[(i) / UNIT % TABLES][INDEX((i) * BITS)])

/* Keeps a table's address in a register, which saves an addition for each look-up. */
static inline const int8_t *opaque(const int8_t *address) {
#if defined(__GNUC__)
    __asm__("" : "+r"(address));
#endif
    return address;
}

/* TABLES tables of ENTRIES take turns, each for UNIT weights. */
NOT_INLINED static void unpack_tables(const uint32_t *packed, uint32_t *words, int32_t blocks,
                                      const int8_t *tables) {
    const int8_t *own[TABLES];
    for (int32_t i = 0; i < TABLES; i++) own[i] = opaque(tables + i * ENTRIES);
    for (int8_t *to = (int8_t *)words; blocks; blocks--, packed += BITS, to += 32) {
        const uint32_t w[] = WORDS(WORD_AT);
        EIGHT(LOOK_UP, 0), EIGHT(LOOK_UP, 8), EIGHT(LOOK_UP, 16), EIGHT(LOOK_UP, 24);
    }
}

#define IF_KEPT(i) (void)(mask >> (i) & 1 ? to[i] = *values++ : 0)

/* A bit for each weight says whether it is the next of `values`, or 0. */
NOT_INLINED static void unpack_mask(const uint8_t *masks, uint32_t *words, int32_t blocks,
                                    const int8_t *values) {
    for (const uint8_t *end = masks + 4 * blocks; masks != end; words += 2) {
        const uint32_t mask = *masks++;
        int8_t *to = (int8_t *)words;
        words[0] = words[1] = 0;
        if (mask) EIGHT(IF_KEPT, 0);
    }
}
