/* What the functions that are written in assembly need of C. */

/* Marks a parameter that only assembly reads. A routine is one string, longer than C promises. */
#pragma GCC diagnostic ignored "-Woverlength-strings"
#define IN_ASSEMBLY __attribute__((unused))

/* Even in a naked function, GCC puts canaries and counters first, which overwrite its arguments. */
#if defined(__clang__)
#define NAKED __attribute__((naked, noinline, no_instrument_function))
#elif __GNUC__ >= 11
#define NAKED                                                                     \
    __attribute__((naked, noinline, no_instrument_function,                       \
                   no_profile_instrument_function, no_stack_protector))
#else
#define NAKED                                                                     \
    __attribute__((naked, noinline, no_instrument_function,                       \
                   no_profile_instrument_function, optimize("no-stack-protector")))
#endif
