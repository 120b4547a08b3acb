/* Runs the generated models of models.h. A request on standard input is the number of a model, a
 * count of calls, and the inputs of each call. Their outputs go to standard output. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "models.h"

struct model {
    size_t arena_size, state_size;
    int inputs, outputs;
    void (*reset)(void *);
    void *(*input)(void *, int);
    size_t (*input_bytes)(int);
    const void *(*output)(void *, int);
    size_t (*output_bytes)(int);
    void (*invoke)(void *, void *);
};

#define MODEL(name, NAME)                                                                  \
    {NAME##_ARENA_SIZE, NAME##_STATE_SIZE,  NAME##_INPUT_COUNT, NAME##_OUTPUT_COUNT,       \
     name##_reset,      name##_input,       name##_input_bytes, name##_output,             \
     name##_output_bytes, name##_invoke},

static const struct model every_model[] = {MODELS};

/* Exactly as large as the header says, so that a sanitizer sees any byte too many. */
static unsigned char *allocate(size_t size) {
    unsigned char *bytes = size ? (unsigned char *)malloc(size) : NULL;
    if (size && !bytes) exit(2);
    return bytes;
}

/* Nothing may rely on what a buffer held before. */
static void scramble(unsigned char *bytes, size_t size) {
    static uint32_t noise = 1;
    while (size--) *bytes++ = (unsigned char)((noise = noise * 1664525u + 1013904223u) >> 24);
}

int main(void) {
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    uint32_t request[2];
    while (fread(request, sizeof request, 1, stdin) == 1) {
        const struct model *m = &every_model[request[0]];
        unsigned char *arena = allocate(m->arena_size), *state = allocate(m->state_size);
        scramble(state, m->state_size);
        m->reset(state);
        for (uint32_t call = 0; call < request[1]; call++) {
            scramble(arena, m->arena_size);
            for (int i = 0; i < m->inputs; i++) {
                if (fread(m->input(arena, i), m->input_bytes(i), 1, stdin) != 1) return 3;
            }
            m->invoke(arena, state);
            for (int i = 0; i < m->outputs; i++) fwrite(m->output(arena, i), m->output_bytes(i), 1, stdout);
        }
        free(arena);
        free(state);
    }
    return 0;
}
