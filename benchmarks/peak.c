/* Print the best float32 FLOP/s that argv[1] threads reach together on multiply-adds.
 * BYTES is the vector width. CHAINS is the number of independent accumulators: enough to hide
 * the latency, few enough to stay in registers. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 10, STEPS = 10000000, LANES = BYTES / sizeof(float) };
typedef float vector __attribute__((vector_size(BYTES)));

/* Volatile, so that the compiler can neither work out the result nor drop it. */
static volatile float seed = 0.5f;

static void *spin(void *unused) {
    vector sums[CHAINS], factor = (vector){0} + seed, term = (vector){0} + seed;
    for (int c = 0; c < CHAINS; c++) sums[c] = (vector){0} + seed;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 32
        for (int c = 0; c < CHAINS; c++) {
#ifdef __aarch64__ /* NEON's FMA can only overwrite the addend. */
            sums[c] += sums[c] * (term - factor);
#else
            sums[c] = sums[c] * factor + term;
#endif
        }
    }
    for (int c = 0; c < CHAINS; c++) {
        volatile vector sink = sums[c];
        (void)sink;
    }
    return unused;
}

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

int main(int argc, char **argv) {
    int n = argc > 1 ? atoi(argv[1]) : 1;
    pthread_t threads[n];
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = now();
        for (int i = 0; i < n; i++)
            if (pthread_create(&threads[i], NULL, spin, NULL)) return EXIT_FAILURE;
        for (int i = 0; i < n; i++) pthread_join(threads[i], NULL);
        double rate = 2.0 * LANES * CHAINS * STEPS * n / (now() - start);
        if (rate > best) best = rate;
    }
    printf("%.0f\n", best);
}
