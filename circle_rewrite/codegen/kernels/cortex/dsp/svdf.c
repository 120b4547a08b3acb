/* The memory of an SVDF whose state is int16, two entries at a time. */

#include "../../portable/arithmetic.h"

static inline uint32_t word_at(const void *address) {
    uint32_t word;
    memcpy(&word, address, sizeof word);
    return word;
}

/* As memmove, where `to` lies before `from`. The C library copies unaligned memory by bytes. */
static inline void shift_halves(int16_t *to, const int16_t *from, size_t bytes) {
    size_t i = 0;
    for (; i + 4 <= bytes / 2; i += 4) {
        const uint32_t first = word_at(from + i), second = word_at(from + i + 2);
        memcpy(to + i, &first, sizeof first);
        memcpy(to + i + 2, &second, sizeof second);
    }
    for (; i < bytes / 2; i++) to[i] = from[i];
}

/* As svdf_sum, without a zero point. */
static inline int64_t svdf_sum_dsp(const int16_t *times, const int16_t *state, int32_t memory,
                                   int32_t state_zero) {
    int64_t sum = memory % 2 ? times[memory - 1] * state[memory - 1] : 0;
    (void)state_zero;
    for (const int16_t *end = times + (memory & ~1); times != end; times += 2, state += 2) {
        __asm__("smlald %Q0, %R0, %1, %2" : "+r"(sum) : "r"(word_at(times)), "r"(word_at(state)));
    }
    return sum;
}
