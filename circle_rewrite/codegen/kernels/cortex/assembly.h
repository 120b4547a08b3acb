/* What the functions that are written in assembly need of C. */

/* Marks a parameter that only assembly reads. */
#define IN_ASSEMBLY __attribute__((unused))
