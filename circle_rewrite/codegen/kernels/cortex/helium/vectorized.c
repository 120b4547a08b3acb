/* Portable kernels, restated for four lanes. */

#include "../../portable/recurrent.c"
#include "lanes.h"

/* As on_curve, and with the sign of x: `above` and `below` are added to the two sides. */
HELIUM_INLINE FOUR_WORDS on_curve_four(const uint16_t *curve, FOUR_WORDS x, int32_t bits,
                                       int32_t beyond, int32_t above, int32_t below) {
    const uint32x4_t size = vreinterpretq_u32_s32(vabsq_s32(x)), place = vshlq_r_u32(size, -bits);
    const uint32x4_t entry = vminq_u32(place, vdupq_n_u32(254));
    const uint32x4_t left = vldrhq_gather_shifted_offset_u32(curve, entry);
    const uint32x4_t slope = vsubq_u32(vldrhq_gather_shifted_offset_u32(curve + 1, entry), left);
    const uint32x4_t rest = vsubq_u32(size, vshlq_r_u32(entry, bits));
    const FOUR_WORDS between =
        vreinterpretq_s32_u32(vaddq_u32(vshlq_r_u32(left, bits), vmulq_u32(rest, slope)));
    const FOUR_WORDS upper = vpselq_s32(between, same_four(beyond), vcmpeqq_u32(place, entry));
    return vpselq_s32(vaddq_n_s32(upper, above), vsubq_s32(same_four(below), upper),
                      vcmpgeq_n_s32(x, 0));
}

HELIUM_INLINE FOUR_WORDS logistic_four(const uint16_t *curve, FOUR_WORDS x) {
    return vshrq_n_s32(on_curve_four(curve, x, 9, 0x7FFF << 10, 512, (1 << 25) + 511), 10);
}

HELIUM_INLINE FOUR_WORDS tanh_four(const uint16_t *curve, FOUR_WORDS x) {
    return vshrq_n_s32(on_curve_four(curve, x, 8, 0xFFFF << 8, 128 - (1 << 23), 127 + (1 << 23)),
                       8);
}

HELIUM_INLINE FOUR_WORDS to_int16_four(FOUR_WORDS x) {
    return vshrq_n_s32(vqshlq_n_s32(x, 16), 16);
}

HELIUM_INLINE FOUR_WORDS gate_four(const int16_t *from_input, const int16_t *from_hidden) {
    return vmulq_n_s32(to_int16_four(vaddq_s32(vldrhq_s32(from_input), vldrhq_s32(from_hidden))),
                       3);
}

/* As lstm_cell, for int8 and a count that is a multiple of 4. */
static void lstm_cell_helium(const struct lstm *m, const int16_t *from_input,
                             const int16_t *from_hidden, int8_t *hidden, int16_t *cell,
                             int8_t *out) {
    const int32_t count = m->count;
    for (int32_t i = 0; i < count; i += 4, from_input += 4, from_hidden += 4) {
        const FOUR_WORDS input = logistic_four(m->curve, gate_four(from_input, from_hidden));
        const FOUR_WORDS news =
            tanh_four(m->curve, gate_four(from_input + 2 * count, from_hidden + 2 * count));
        const FOUR_WORDS added =
            rescale_four(vmulq_s32(input, news), m->added.multiplier, m->added.shift);
        const FOUR_WORDS forget =
            logistic_four(m->curve, gate_four(from_input + count, from_hidden + count));
        const FOUR_WORDS kept = rescale_four(vmulq_s32(forget, vldrhq_s32(cell + i)),
                                             m->kept.multiplier, m->kept.shift);
        const FOUR_WORDS state = clamp_four(vaddq_s32(to_int16_four(kept), to_int16_four(added)),
                                            m->cell_low, m->cell_high);
        vstrhq_s32(cell + i, state);
        const FOUR_WORDS shown =
            tanh_four(m->curve, vrshlq_n_s32(vmulq_n_s32(state, m->cell_factor), -m->cell_bits));
        const FOUR_WORDS output =
            logistic_four(m->curve, gate_four(from_input + 3 * count, from_hidden + 3 * count));
        const FOUR_WORDS steps =
            rescale_four(vmulq_s32(shown, output), m->shown.multiplier, m->shown.shift);
        const FOUR_WORDS results =
            vaddq_n_s32(clamp_four(steps, m->bounds.low, m->bounds.high), m->bounds.zero);
        vstrbq_s32(hidden + i, results);
        vstrbq_s32(out + i, results);
    }
}

/* For `pixels` times `channels` bytes. */
HELIUM_INLINE void prelu_helium(const int8_t *in, const int8_t *slopes, int8_t *out, int32_t pixels,
                                int32_t channels) {
    for (int32_t pixel = 0; pixel < pixels; pixel++, in += channels, out += channels) {
        for (int32_t next = 0; next < channels; next += 4) {
            const int32_t c = channels % 4 && next + 4 > channels ? channels - 4 : next;
            const FOUR_WORDS x = vsubq_n_s32(widen_four(in + c), INPUT_ZERO);
            const FOUR_WORDS product =
                vmulq_s32(x, vsubq_n_s32(widen_four(slopes + c), SLOPE_ZERO));
            const FOUR_WORDS below = rescale_four(product, BELOW_MULTIPLIER, BELOW_SHIFT);
            const FOUR_WORDS above = rescale_four(x, ABOVE_MULTIPLIER, ABOVE_SHIFT);
            narrow_four(out + c, vpselq_s32(below, above, vcmpltq_n_s32(x, 0)), -128, 127, ZERO);
        }
    }
}

/* Helium cannot divide. But a product with the reciprocal, corrected by its exact remainder, is the
 * correctly rounded quotient. The limits count from the zero point. */
HELIUM_INLINE void quantize_helium(const float *in, int8_t *out, int32_t count, float scale,
                                   int32_t low, int32_t high, int32_t zero) {
#if __ARM_FEATURE_MVE & 2
    const float32x4_t least = vdupq_n_f32((float)low * scale),
                      most = vdupq_n_f32((float)high * scale);
    const float reciprocal = 1 / scale;
    for (; count >= 4; count -= 4, in += 4, out += 4) {
        const float32x4_t x = vminnmq_f32(vmaxnmq_f32(vldrwq_f32(in), least), most);
        const float32x4_t guess = vmulq_n_f32(x, reciprocal);
        const float32x4_t steps = vfmaq_n_f32(guess, vfmaq_n_f32(x, guess, -scale), reciprocal);
        vstrbq_s32(out, vaddq_n_s32(vcvtaq_s32_f32(steps), zero));
    }
#endif
    for (int32_t i = 0; i < count; i++) out[i] = (int8_t)(quantize(in[i], scale, low, high) + zero);
}

/* As svdf_sum. LOAD_HALVES fits the type WEIGHT. */
HELIUM_INLINE int64_t svdf_sum_helium(const WEIGHT *times, const WEIGHT *state, int32_t memory,
                                      int32_t state_zero) {
    int64_t sum = 0;
    for (; memory > 0; memory -= 8, times += 8, state += 8) {
        const mve_pred16_t within = vctp16q((uint32_t)memory);
        const int16x8_t steps = vsubq_n_s16(LOAD_HALVES(state, within), (int16_t)state_zero);
        sum = vmlaldavaq_s16(sum, LOAD_HALVES(times, within), steps);
    }
    return sum;
}
