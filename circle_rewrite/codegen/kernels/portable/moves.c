/* Copies, look-ups and resizing. DATA, INDEX and START are types. */

#include "arithmetic.h"

/* From each pair of starts, three nested loops around one run. Sizes count elements. */
struct pattern {
    int32_t run, counts[3], to_steps[3], from_steps[3];
    int32_t start_count;
};

static void copy_pattern(const struct pattern *p, const START *starts, DATA *out, const DATA *in) {
    const int32_t run = p->run, count = p->counts[0];
    const int32_t to_step = p->to_steps[0], from_step = p->from_steps[0];
    for (const START *start = starts; start != starts + 2 * p->start_count; start += 2) {
        for (int32_t k = 0; k < p->counts[2]; k++) {
            for (int32_t j = 0; j < p->counts[1]; j++) {
                DATA *to = out + (start[0] + k * p->to_steps[2] + j * p->to_steps[1]);
                const DATA *from = in + (start[1] + k * p->from_steps[2] + j * p->from_steps[1]);
                if (run == 1) {
                    for (int32_t i = 0; i < count; i++) to[i * to_step] = from[i * from_step];
                } else {
                    for (int32_t i = 0; i < count; i++) {
                        memcpy(to + i * to_step, from + i * from_step, (size_t)run * sizeof(DATA));
                    }
                }
            }
        }
    }
}

/* `out` may be `in`. */
static void look_up(const int8_t *entries, int32_t count, const int8_t *in, int8_t *out) {
    for (const int8_t *end = in + count; in != end; in++) *out++ = entries[*in + 128];
}

/* Each axis is its greatest coordinate and its stride. Nothing outside of the tensor is reached. */
static int32_t offset_of(const int32_t *axes, int32_t rank, const INDEX *coordinates) {
    int32_t offset = 0;
    for (int32_t i = 0; i < rank; i++, axes += 2) {
        const INDEX wanted = coordinates[i];
        offset += (wanted < 0 ? 0 : wanted > axes[0] ? axes[0] : (int32_t)wanted) * axes[1];
    }
    return offset;
}

struct gathering {
    int32_t groups, group_size, count, run, rank;
};

static void gather(const struct gathering *g, const int32_t *axes, const DATA *in,
                   const INDEX *coordinates, DATA *out) {
    for (int32_t group = 0; group < g->groups; group++, in += g->group_size) {
        for (int32_t i = 0; i < g->count; i++, out += g->run) {
            const DATA *from = in + offset_of(axes, g->rank, coordinates + i * g->rank);
            memcpy(out, from, (size_t)g->run * sizeof(DATA));
        }
    }
}

static inline float blend_floats(float a, float b, float c, float d, float down, float right) {
    const float up = 1 - down, left = 1 - right;
    return a * up * left + c * down * left + b * up * right + d * down * right;
}

/* Weights count in 1/1024. */
static inline int32_t blend_bytes(int32_t a, int32_t b, int32_t c, int32_t d, int32_t down,
                                  int32_t right) {
    const int32_t up = 1024 - down, left = 1024 - right;
    return shift_right((a * up + c * down) * left + (b * up + d * down) * right, 20);
}

/* `columns` has the left and the right neighbour of each pixel, and `weights` the right one's share.
 * BLEND is the function above that fits DATA and WEIGHT. */
static void bilinear(int32_t pixels, int32_t channels, const int32_t *columns,
                     const WEIGHT *weights, WEIGHT down, const DATA *const *rows, DATA *out) {
    const DATA *upper = rows[0], *lower = rows[1];
    for (int32_t pixel = 0; pixel < pixels; pixel++) {
        const int32_t left = columns[2 * pixel] * channels;
        const int32_t right = columns[2 * pixel + 1] * channels;
        const WEIGHT weight = weights[pixel];
        for (int32_t c = 0; c < channels; c++) {
            *out++ = (DATA)BLEND(upper[left + c], upper[right + c], lower[left + c],
                                 lower[right + c], down, weight);
        }
    }
}
