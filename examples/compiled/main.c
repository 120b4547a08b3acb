/* Runs the model on each set of raw inputs in a file, and prints its first output. */

#include <stdio.h>

#include "net.h"

static _Alignas(16) unsigned char arena[NET_ARENA_SIZE];
static _Alignas(16) unsigned char state[NET_STATE_SIZE + 1]; /* C has no empty arrays. */

static int read_inputs(FILE *file) {
    for (int i = 0; i < NET_INPUT_COUNT; i++) {
        if (fread(net_input(arena, i), net_input_bytes(i), 1, file) != 1) return 0;
    }
    return 1;
}

static double real_number(NET_OUTPUT_0_TYPE stored) {
#ifdef NET_OUTPUT_0_SCALE
    return (stored - NET_OUTPUT_0_ZERO_POINT) * (double)NET_OUTPUT_0_SCALE;
#else
    return stored;
#endif
}

int main(int argc, char **argv) {
    FILE *file = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!file) {
        fprintf(stderr, "usage: infer FILE, which holds raw inputs\n");
        return 2;
    }
    net_reset(state);
    while (read_inputs(file)) {
        net_invoke(arena, state);
        const NET_OUTPUT_0_TYPE *output = net_output(arena, 0);
        for (size_t i = 0; i < net_output_bytes(0) / sizeof *output; i++) {
            printf("%s%.9g", i ? " " : "", real_number(output[i]));
        }
        printf("\n");
    }
    fclose(file);
    return 0;
}
