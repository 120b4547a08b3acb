/* Starts a program on QEMU's boards. QEMU loads all sections where they belong, and newlib reaches
 * the files of its working folder by semihosting. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

extern char stack_top[];
void initialise_monitor_handles(void);
int main(void);

/* newlib refers to this, and the start files that have it are left out. */
void _fini(void) {}

static void fault(void) {
    fprintf(stderr, "the processor faulted, with the status %#lx\n",
            *(volatile uint32_t *)0xE000ED28);
    _exit(4);
}

void start(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20; /* Turns on the FPU and Helium. */
    __asm__ volatile("dsb\n isb");
    initialise_monitor_handles();
    if (!freopen("requests", "rb", stdin) || !freopen("outputs", "wb", stdout)) _exit(5);
    const int status = main();
    fflush(NULL);
    _exit(status);
}

__attribute__((used, section(".vectors"))) static const struct {
    char *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {start, fault, fault, fault, fault, fault}};
