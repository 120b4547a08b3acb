/* Sixteen bytes or four words at a time. */

#include <arm_mve.h>
#define HELIUM_INLINE static inline

#define BYTE_VECTOR int8x16_t

#define BYTE_LANES 16

HELIUM_INLINE BYTE_VECTOR same_bytes(int32_t byte) { return vdupq_n_s8((int8_t)byte); }

/* Of `count` that are there. */
HELIUM_INLINE BYTE_VECTOR load_bytes(const int8_t *in, int32_t count) {
    return count < 16 ? vldrbq_z_s8(in, vctp8q((uint32_t)count)) : vldrbq_s8(in);
}

HELIUM_INLINE void store_bytes(int8_t *out, BYTE_VECTOR bytes, int32_t count) {
    if (count < 16) vstrbq_p_s8(out, bytes, vctp8q((uint32_t)count));
    else vstrbq_s8(out, bytes);
}

HELIUM_INLINE BYTE_VECTOR greater_bytes(BYTE_VECTOR a, BYTE_VECTOR b) { return vmaxq_s8(a, b); }

HELIUM_INLINE BYTE_VECTOR lesser_bytes(BYTE_VECTOR a, BYTE_VECTOR b) { return vminq_s8(a, b); }

#define FOUR_WORDS int32x4_t

HELIUM_INLINE FOUR_WORDS same_four(int32_t x) { return vdupq_n_s32(x); }

HELIUM_INLINE FOUR_WORDS widen_four(const int8_t *in) { return vldrbq_s32(in); }

HELIUM_INLINE FOUR_WORDS load_four(const int32_t *in) { return vldrwq_s32(in); }

HELIUM_INLINE void store_four(int32_t *out, FOUR_WORDS x) { vstrwq_s32(out, x); }

HELIUM_INLINE FOUR_WORDS plus_four(FOUR_WORDS x, FOUR_WORDS y) { return vaddq_s32(x, y); }

HELIUM_INLINE FOUR_WORDS greater_four(FOUR_WORDS x, FOUR_WORDS y) { return vmaxq_s32(x, y); }

HELIUM_INLINE FOUR_WORDS lesser_four(FOUR_WORDS x, FOUR_WORDS y) { return vminq_s32(x, y); }

HELIUM_INLINE FOUR_WORDS clamp_four(FOUR_WORDS x, int32_t low, int32_t high) {
    return vminq_s32(vmaxq_s32(x, vdupq_n_s32(low)), vdupq_n_s32(high));
}

/* x * multiplier * 2^(shift - 31), rounded twice. Negative halves are first made 1 less. */
HELIUM_INLINE FOUR_WORDS rescale_four(FOUR_WORDS x, int32_t multiplier, int32_t shift) {
    if (shift >= 0) return vqrdmulhq_n_s32(shift ? vshlq_r_s32(x, shift) : x, multiplier);
    const FOUR_WORDS high = vqrdmulhq_n_s32(x, multiplier);
    return vrshlq_n_s32(vqdmlahq_n_s32(high, high, 1), shift);
}

/* The limits are those of the stored results. */
HELIUM_INLINE void narrow_four(int8_t *out, FOUR_WORDS x, int32_t low, int32_t high, int32_t zero) {
    vstrbq_s32(out, vaddq_n_s32(clamp_four(x, low - zero, high - zero), zero));
}

/* As `add_bundle`, for sixteen. */
HELIUM_INLINE int32_t add_bundle_helium(int32_t sum, const int8_t *in, const uint8_t *bundle) {
    const int8x16_t operands = vldrbq_gather_offset_s8(in, vldrbq_u8(bundle));
    return vmladavaq_s8(sum, operands, vldrbq_s8((const int8_t *)bundle + 16));
}
