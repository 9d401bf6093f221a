/* Runs an exported network with every buffer beside a page that faults, and measures its stack.
 *
 * The arguments are a thread count, where 0 calls the function for a whole run; 1 for buffers that
 * end at their guard, or 0 for ones that start there; and each tensor's bytes. The tensors come on
 * stdin. They go back on stdout, followed by the most bytes of stack that a thread used.
 */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "net.h" /* and POINTERS is defined as tensors[0], tensors[1], ... */

enum { MOST = 16, STACK_BYTES = 1 << 18, PAINT = 0xA5 };
static void *tensors[MOST], *memory;
static char *stacks[MOST];
static int64_t stack_used[MOST];
static int threads, at_end;
static pthread_barrier_t barrier;

static char *fenced(size_t size, int fill) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (size / page + 1) * page;
    char *start = (char *)mmap(0, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(start += page, room, PROT_READ | PROT_WRITE)) exit(1);
    memset(start, fill, room);
    return at_end ? start + room - size : start;
}

static void *work(void *number) {
    int id = (int)(intptr_t)number;
    char *top = __builtin_frame_address(0), *lowest = stacks[id];
    if (!threads) net(POINTERS, memory);
    for (int step = -1; threads && step <= NET_STEPS; step++) { /* the outer two do nothing */
        net_step(step, POINTERS, memory, id, threads);
        net_step(step, POINTERS, memory, id ? threads : -1, threads); /* and so do these shares */
        pthread_barrier_wait(&barrier);
    }
    while (*lowest == (char)PAINT) lowest++;
    stack_used[id] = top - lowest;
    return NULL;
}

int main(int argc, char **argv) {
    threads = atoi(argv[1]), at_end = atoi(argv[2]);
    int count = argc - 3, workers = threads ? threads : 1;
    for (int i = 0; i < count; i++) {
        size_t size = (size_t)atol(argv[3 + i]);
        if (fread(tensors[i] = fenced(size, 0xFF), 1, size, stdin) != size) return 1;
    }
    memory = fenced((size_t)NET_MEMORY_BYTES(workers), 0xFF);

    pthread_t handles[MOST];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_barrier_init(&barrier, NULL, (unsigned)workers);
    for (intptr_t id = 0; id < workers; id++) {
        pthread_attr_setstack(&attributes, stacks[id] = fenced(STACK_BYTES, PAINT), STACK_BYTES);
        if (pthread_create(&handles[id], &attributes, work, (void *)id)) return 1;
    }
    int64_t most = 0;
    for (int id = 0; id < workers; id++) {
        pthread_join(handles[id], NULL);
        if (stack_used[id] > most) most = stack_used[id];
    }
    for (int i = 0; i < count; i++) fwrite(tensors[i], 1, (size_t)atol(argv[3 + i]), stdout);
    fwrite(&most, sizeof most, 1, stdout);
    return 0;
}
