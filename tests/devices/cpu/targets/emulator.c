/* Runs under qemu, and calls functions in memory that it shares with emulation.py.
 *
 * It first prints the addresses of what kernels need from the C library and from Python. Then each
 * request is an address and four arguments, and each answer is the function's result.
 */
#include <math.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static float own_fmaf(float a, float b, float c) { return fmaf(a, b, c); }
static void *own_memcpy(void *to, void *from, size_t size) { return memcpy(to, from, size); }
static void *own_memset(void *to, int byte, size_t size) { return memset(to, byte, size); }

static sem_t *own_PyThread_allocate_lock(void) {
    sem_t *lock = malloc(sizeof *lock);
    sem_init(lock, 0, 1);
    return lock;
}

static long own_PyThread_acquire_lock_timed(sem_t *lock, int64_t microseconds) {
    if (microseconds < 0) return sem_wait(lock) == 0;
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    int64_t nanoseconds = end.tv_nsec + 1000 * microseconds;
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = nanoseconds % 1000000000;
    return sem_timedwait(lock, &end) == 0;
}

static long own_PyThread_acquire_lock(sem_t *lock) { return sem_wait(lock) == 0; }
static void own_PyThread_release_lock(sem_t *lock) { sem_post(lock); }

static long own_PyThread_start_new_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    return pthread_create(&thread, NULL, function, argument) ? -1 : pthread_detach(thread);
}

#define OFFER(name) printf(#name "=%p ", own_##name)

/* The arguments are the shared memory's descriptor, address and size. */
int main(int count, char **arguments) {
    void *start = (void *)atol(arguments[2]);
    int access = PROT_READ | PROT_WRITE | PROT_EXEC;
    if (mmap(start, atol(arguments[3]), access, MAP_SHARED, atoi(arguments[1]), 0) != start) return 1;
    OFFER(fmaf), OFFER(memcpy), OFFER(memset);
    OFFER(PyThread_allocate_lock), OFFER(PyThread_acquire_lock), OFFER(PyThread_acquire_lock_timed);
    OFFER(PyThread_release_lock), OFFER(PyThread_start_new_thread);
    puts("");
    for (int64_t words[5]; fflush(stdout), fread(words, sizeof words, 1, stdin);) {
        int64_t (*function)(int64_t, int64_t, int64_t, int64_t) = (void *)words[0];
        int64_t result = function(words[1], words[2], words[3], words[4]);
        fwrite(&result, sizeof result, 1, stdout);
    }
}
