/* Classifies frames on a Cortex-M4. A file on the host stands in for the camera. */

#include <stdio.h>

#include "net.h"

static _Alignas(16) unsigned char arena[NET_ARENA_SIZE];

/* The core starts from this table: the top of the stack, and the C library's entry. */
extern void _start(void);
__attribute__((section(".vectors"))) void (*const vectors[])(void) = {(void (*)(void))0x400000, _start};

static int classify(void) {
    net_invoke(arena, NULL);
    const NET_OUTPUT_0_TYPE *scores = net_output(arena, 0);
    size_t best = 0;
    for (size_t i = 1; i < net_output_bytes(0); i++) {
        if (scores[i] > scores[best]) best = i;
    }
    return (int)best;
}

int main(void) {
    FILE *camera = fopen("camera.bin", "rb");
    int frames = 0, right = 0, label;
    while (camera && (label = fgetc(camera)) != EOF) {
        if (fread(net_input(arena, 0), net_input_bytes(0), 1, camera) != 1) break;
        right += classify() == label;
        frames++;
    }
    printf("%d of %d frames are right\n", right, frames);
    return frames ? 0 : 1;
}
