/* Runs exported kernels on request, with each buffer between pages that fault.
 *
 * A request is 64-bit words: kernel, thread_id, num_threads, the count of buffers, and for each
 * buffer its size, its pointer's offset and then its bytes. The reply is the buffers afterwards.
 */
#define _DEFAULT_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels.h" /* defines call(kernel, pointers, thread_id, num_threads) */

enum { MOST_BUFFERS = 40 };

static void receive(void *into, size_t size) {
    if (fread(into, 1, size, stdin) != size) exit(0);
}

static int64_t word(void) {
    int64_t value;
    receive(&value, sizeof value);
    return value;
}

int main(void) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (;;) {
        int kernel = (int)word(), thread_id = (int)word(), num_threads = (int)word();
        int count = (int)word();
        char *buffers[MOST_BUFFERS];
        void *pointers[MOST_BUFFERS];
        size_t sizes[MOST_BUFFERS];
        for (int i = 0; i < count; i++) {
            sizes[i] = (size_t)word();
            char *fenced = mmap(0, sizes[i] + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            buffers[i] = fenced + page;
            if (fenced == MAP_FAILED) return 1;
            if (sizes[i] && mprotect(buffers[i], sizes[i], PROT_READ | PROT_WRITE)) return 1;
            int64_t offset = word();
            pointers[i] = sizes[i] ? buffers[i] + offset : NULL;
            receive(buffers[i], sizes[i]);
        }
        call(kernel, pointers, thread_id, num_threads);
        for (int i = 0; i < count; i++) {
            fwrite(buffers[i], 1, sizes[i], stdout);
            munmap(buffers[i] - page, sizes[i] + 2 * page);
        }
        fputc('\n', stdout);
        fflush(stdout);
    }
}
