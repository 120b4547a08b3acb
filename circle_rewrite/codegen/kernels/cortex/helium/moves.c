/* Copies, 16 bytes at a time. */

#include "lanes.h"

/* As memcpy, and `to` may also lie before `from` in one buffer. GCC makes no such loop itself. */
static inline void copy_helium(void *to, const void *from, size_t bytes) {
    __asm__ volatile(
        "wlstp.8 lr, %2, 2f\n"
        "1: vldrb.8 q0, [%1], #16\n"
        "vstrb.8 q0, [%0], #16\n"
        "letp lr, 1b\n"
        "2:"
        : "+r"(to), "+r"(from)
        : "r"(bytes)
        : "lr", "q0", "memory");
}

/* At least 8 bytes, which are TO_STEP and FROM_STEP apart. */
HELIUM_INLINE void copy_apart(int8_t *to, const int8_t *from, size_t count) {
    const uint16x8_t lanes = vidupq_n_u16(0, 1);
    const uint16x8_t targets = vmulq_n_u16(lanes, TO_STEP), sources = vmulq_n_u16(lanes, FROM_STEP);
    for (size_t next = 0; next < count; next += 8) {
        const size_t i = next + 8 > count ? count - 8 : next;
        const int8_t *source = from + i * FROM_STEP;
        const int16x8_t bytes =
            FROM_STEP == 1 ? vldrbq_s16(source) : vldrbq_gather_offset_s16(source, sources);
        if (TO_STEP == 1) vstrbq_s16(to + i, bytes);
        else vstrbq_scatter_offset_s16(to + i * TO_STEP, targets, bytes);
    }
}
