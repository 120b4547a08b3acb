/* What the functions that are written in assembly need of C. */

/* Marks a parameter that only assembly reads. A routine is one string, longer than C promises. */
#pragma GCC diagnostic ignored "-Woverlength-strings"
#define IN_ASSEMBLY __attribute__((unused))
