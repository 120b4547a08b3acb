/* Follows a model's source, whose entry point is renamed to invoke_unprobed, and takes its place.
 * The first call is timed whole. The second runs a copy that times each layer, and reports. */

#include <stdio.h>

#define PROBE __attribute__((section(".probes")))
#define NOW (*(volatile uint32_t *)COUNTER)
#define PAINTED_WORDS 4096

/* Rounding each interval keeps it exact. */
#define INSTRUCTIONS(ticks) (((uint64_t)(ticks) * TICK_NANOSECONDS + 64) / 128)

static uint64_t spent[LAYER_COUNT + 1];

#define TIMED(layer, call)                              \
    do {                                                \
        const uint32_t before = NOW;                    \
        call;                                           \
        spent[layer] += INSTRUCTIONS(NOW - before) - 1; \
    } while (0)

PROBE static void invoke_probed(void *arena_start, void *state_start);

/* Literals would count as the model's constants. */
static char format[] = "%lu ", file_name[] = "figures", mode[] = "w";

PROBE void INVOKE(void *arena, void *state) {
    static uint32_t calls, whole, stack;
    extern char model_start[], model_end[];
    if (calls++ == 0) {
        volatile uint32_t *top, *word;
        __asm__ volatile("mov %0, sp" : "=r"(top));
        for (word = top - PAINTED_WORDS; word < top; word++) *word = 0xDEADBEEF;
        void (*volatile invoke)(void *, void *) = invoke_unprobed;
        const uint32_t before = NOW;
        invoke(arena, state);
        whole = NOW - before;
        for (word = top - PAINTED_WORDS; *word == 0xDEADBEEF;) word++;
        stack = 4 * (uint32_t)(top - word);
        return;
    }
    invoke_probed(arena, state);
    FILE *file = fopen(file_name, mode);
    fprintf(file, format, (unsigned long)whole);
    fprintf(file, format, (unsigned long)stack);
    fprintf(file, format, (unsigned long)(model_end - model_start));
    for (int layer = 0; layer < LAYER_COUNT; layer++) {
        fprintf(file, format, (unsigned long)(spent[layer] >> 32));
        fprintf(file, format, (unsigned long)(uint32_t)spent[layer]);
    }
    fclose(file);
}
