/* All that the compiled code asks of the operating system, on Windows and on POSIX.
 *
 * setup.py preprocesses this file first, to see whether the compiler will do.
 */
#ifndef FASTNN_SYSTEM_H
#define FASTNN_SYSTEM_H

#include <stdint.h>
#include <stdlib.h>

#if defined(_WIN32) && !defined(__clang__)
#error "MSVC has no vector extensions, and MinGW's gcc misaligns AVX spills (GCC bug 54412)."
#elif !defined(__GNUC__)
#error "The kernels are written in the vector extensions of gcc and clang."
#endif

/* A thread that will call run(argument). */
typedef struct Thread Thread;

/* A mutex with a condition variable. Waiting releases the mutex, and may end spuriously. */
typedef struct Lock Lock;

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>

struct Thread {
    void (*run)(void *);
    void *argument;
    HANDLE handle;
};

static inline unsigned __stdcall enter_thread(void *thread)
{
    ((Thread *)thread)->run(((Thread *)thread)->argument);
    return 0;
}

static inline int start_thread(Thread *thread)
{
    thread->handle = (HANDLE)_beginthreadex(NULL, 0, enter_thread, thread, 0, NULL);
    return thread->handle != NULL;
}

static inline void join_thread(Thread *thread)
{
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

static inline void yield_core(void) { SwitchToThread(); }

struct Lock {
    SRWLOCK mutex;
    CONDITION_VARIABLE condition;
};

static inline void create_lock(Lock *lock)
{
    InitializeSRWLock(&lock->mutex);
    InitializeConditionVariable(&lock->condition);
}

static inline void destroy_lock(Lock *lock) { (void)lock; }
static inline void acquire(Lock *lock) { AcquireSRWLockExclusive(&lock->mutex); }
static inline void release(Lock *lock) { ReleaseSRWLockExclusive(&lock->mutex); }
static inline void wake_all(Lock *lock) { WakeAllConditionVariable(&lock->condition); }

static inline void wait_on(Lock *lock)
{
    SleepConditionVariableSRW(&lock->condition, &lock->mutex, INFINITE, 0);
}

static inline double monotonic_seconds(void)
{
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

static inline void *allocate_aligned(size_t alignment, size_t bytes)
{
    return _aligned_malloc(bytes, alignment);
}

static inline void free_aligned(void *memory) { _aligned_free(memory); }

static inline uint64_t physical_bytes(void)
{
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return status.ullTotalPhys;
}

#else
#include <pthread.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

struct Thread {
    void (*run)(void *);
    void *argument;
    pthread_t handle;
};

static inline void *enter_thread(void *thread)
{
    ((Thread *)thread)->run(((Thread *)thread)->argument);
    return NULL;
}

/* musl's default stack would not hold the kernels' panels. */
static inline int start_thread(Thread *thread)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 2 << 20);
    const int failed = pthread_create(&thread->handle, &attributes, enter_thread, thread);
    pthread_attr_destroy(&attributes);
    return !failed;
}

static inline void join_thread(Thread *thread) { pthread_join(thread->handle, NULL); }
static inline void yield_core(void) { sched_yield(); }

struct Lock {
    pthread_mutex_t mutex;
    pthread_cond_t condition;
};

static inline void create_lock(Lock *lock)
{
    pthread_mutex_init(&lock->mutex, NULL);
    pthread_cond_init(&lock->condition, NULL);
}

static inline void destroy_lock(Lock *lock)
{
    pthread_cond_destroy(&lock->condition);
    pthread_mutex_destroy(&lock->mutex);
}

static inline void acquire(Lock *lock) { pthread_mutex_lock(&lock->mutex); }
static inline void release(Lock *lock) { pthread_mutex_unlock(&lock->mutex); }
static inline void wake_all(Lock *lock) { pthread_cond_broadcast(&lock->condition); }
static inline void wait_on(Lock *lock) { pthread_cond_wait(&lock->condition, &lock->mutex); }

static inline double monotonic_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static inline void *allocate_aligned(size_t alignment, size_t bytes)
{
    void *memory;
    return posix_memalign(&memory, alignment, bytes) == 0 ? memory : NULL;
}

static inline void free_aligned(void *memory) { free(memory); }

static inline uint64_t physical_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGE_SIZE);
}
#endif

#endif
