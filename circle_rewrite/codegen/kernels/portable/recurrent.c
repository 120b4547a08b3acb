/* What LSTM and SVDF do besides their matrix products. Gates come in the order input, forget,
 * cell, output: once as the input gives them, and once as the hidden state does. */

#include "filters.c"
#include "scalars.c"

static void lstm_cell_float(int32_t count, float limit, const float *from_input,
                            const float *from_hidden, float *hidden, float *cell, float *out) {
    for (int32_t i = 0; i < count; i++) {
        float gates[4];
        for (int32_t g = 0; g < 4; g++)
            gates[g] = from_input[g * count + i] + from_hidden[g * count + i];
        const float kept = logistic(gates[1]) * cell[i],
                    added = logistic(gates[0]) * tanhf(gates[2]);
        cell[i] = clamp_float(kept + added, -limit, limit);
        out[i] = hidden[i] = tanhf(cell[i]) * logistic(gates[3]);
    }
}

static inline int32_t to_int16(int32_t x) { return clamp(x, INT16_MIN, INT16_MAX); }

struct lstm {
    int32_t count, cell_low, cell_high;
    int32_t cell_factor, cell_bits; /* They take the cell state to the curve's steps. */
    struct scaling kept, added, shown;
    struct range bounds;
    uint16_t curve[256];
};

/* Gates are in steps of 1/4096. */
static void lstm_cell(const struct lstm *m, const int16_t *from_input, const int16_t *from_hidden,
                      DATA *hidden, int16_t *cell, DATA *out) {
    for (int32_t i = 0; i < m->count; i++) {
        int32_t gates[4];
        for (int32_t g = 0; g < 4; g++) {
            const int32_t x =
                3 * to_int16(from_input[g * m->count + i] + from_hidden[g * m->count + i]);
            gates[g] = g == 2 ? tanh16(m->curve, x) : logistic16(m->curve, x);
        }
        const int32_t kept =
            to_int16(rescale(gates[1] * cell[i], m->kept.multiplier, m->kept.shift));
        const int32_t added =
            to_int16(rescale(gates[0] * gates[2], m->added.multiplier, m->added.shift));
        cell[i] = (int16_t)clamp(kept + added, m->cell_low, m->cell_high);
        const int32_t shown =
            tanh16(m->curve, scale16(cell[i], m->cell_factor, m->cell_bits)) * gates[3];
        const int32_t steps = rescale(shown, m->shown.multiplier, m->shown.shift);
        out[i] = hidden[i] = (DATA)(clamp(steps, m->bounds.low, m->bounds.high) + m->bounds.zero);
    }
}

struct svdf {
    int32_t units, rank, memory;
    LIMIT state_zero;
    struct range bounds;
};

static inline SUM svdf_sum(const WEIGHT *times, const WEIGHT *state, int32_t memory,
                           LIMIT state_zero) {
    SUM sum = 0;
    for (int32_t i = 0; i < memory; i++) sum += (SUM)times[i] * (state[i] - state_zero);
    return sum;
}

/* Each filter forgets its oldest value and takes its newest. The state has the type WEIGHT. */
static void svdf_memory(const struct svdf *s, const WEIGHT *times, const struct CHANNEL *channels,
                        const WEIGHT *newest, WEIGHT *state, RESULT *out) {
    const int32_t memory = s->memory;
    memmove(state, state + 1, (size_t)(s->units * s->rank * memory - 1) * sizeof(WEIGHT));
    for (int32_t unit = 0; unit < s->units; unit++) {
        SUM total = 0;
        for (int32_t r = 0; r < s->rank; r++, state += memory, times += memory) {
            state[memory - 1] = (WEIGHT)(*newest++ + s->state_zero);
            total += svdf_sum(times, state, memory, s->state_zero);
        }
        out[unit] = (RESULT)FINISH(total, channels + unit, &s->bounds);
    }
}
