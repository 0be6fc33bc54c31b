/* A workspace is one allocation, so AddressSanitizer cannot see one part run into the next
 * unless there are poisoned zones between them. Other builds have none. */
#include <stddef.h>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>

/* Only `free` lifts the poison, and NumPy recycles smaller allocations without calling it. */
enum { GUARD_BYTES = 1024 };

static inline void guard(char *zone) { ASAN_POISON_MEMORY_REGION(zone, GUARD_BYTES); }

/* Give `count` regions of `step` bytes the zones that the first has. All are whole cache lines. */
static inline void repeat_guards(char *first, ptrdiff_t step, ptrdiff_t count)
{
    for (char *line = first; line < first + step; line += 64)
        for (ptrdiff_t i = 1; i < count && __asan_address_is_poisoned(line); i++)
            ASAN_POISON_MEMORY_REGION(line + i * step, 64);
}
#else
enum { GUARD_BYTES = 0 };
#define guard(zone) ((void)(zone))
#define repeat_guards(first, step, count) ((void)0)
#endif
