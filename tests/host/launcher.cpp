// Reads buffers and launches from stdin, runs the kernels on fibers, and writes the buffers back.
#include <sanitizer/asan_interface.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

#include "cuda_on_host.h"

constexpr size_t STACK_BYTES = 256 << 10, SHARED_BYTES = 256 << 10;
// Blocks run side by side, so that one can look back at another, and a cluster can meet.
constexpr int WORKERS = 8, MAX_THREADS = 1024;

thread_local host::Dim threadIdx, blockIdx;
extern "C" {
alignas(16) thread_local unsigned char dynamic_shared[SHARED_BYTES];
}

namespace {

enum State { READY, AT_BARRIER, AT_SHUFFLE, DONE };

struct Fiber {
    ucontext_t context;
    State state;
    unsigned mask;
    int source;
    unsigned long long offered, received;
};

struct {
    host::Entry kernel;
    int64_t blocks, threads, shared_bytes;
    void** arguments;
    // For each block: the cluster barriers that it has reached, and where its variables are.
    std::vector<int> arrivals;
    std::vector<const char*> bases;
} launch;

thread_local Fiber* fibers;
thread_local ucontext_t scheduler;

void pause_as(State state) {
    fibers[threadIdx.x].state = state;
    swapcontext(&fibers[threadIdx.x].context, &scheduler);
}

void run_thread() {
    launch.kernel(launch.arguments);
    fibers[threadIdx.x].state = DONE;
}

// Finishes the shuffle that thread `t` waits at, if every lane that it names has arrived or exited.
void try_shuffle(int t) {
    Fiber* warp = fibers + t / 32 * 32;
    unsigned arrived = 0;
    unsigned long long any = 0;
    for (int lane = 0; lane < 32; lane++) {
        if (!(fibers[t].mask >> lane & 1) || warp[lane].state == DONE) continue;
        if (warp[lane].state != AT_SHUFFLE || warp[lane].mask != fibers[t].mask) return;
        arrived |= 1u << lane;
        any |= warp[lane].offered;
    }
    for (int lane = 0; lane < 32; lane++) {
        if (!(arrived >> lane & 1)) continue;
        const int source = warp[lane].source;
        const bool is_defined = source >= 0 && arrived >> source & 1;
        warp[lane].received = source < 0 ? any : is_defined ? warp[source].offered : ~0ULL;
        warp[lane].state = READY;
    }
}

void run_block(char* stacks) {
    for (int t = 0; t < MAX_THREADS; t++) fibers[t].state = t < launch.threads ? READY : DONE;
    for (int t = 0; t < launch.threads; t++) {
        ucontext_t& context = fibers[t].context;
        getcontext(&context);
        context.uc_stack = {stacks + t * STACK_BYTES, 0, STACK_BYTES};
        context.uc_link = &scheduler;
        makecontext(&context, run_thread, 0);
        context.uc_stack = {};  // Or ASan would wipe its shadow of the stack at every switch.
    }
    memset(dynamic_shared, 0xff, launch.shared_bytes);
    for (int count[4] = {}; count[DONE] < launch.threads;) {
        for (int t = 0; t < launch.threads; t++) {
            threadIdx.x = t;
            if (fibers[t].state == READY) swapcontext(&scheduler, &fibers[t].context);
        }
        memset(count, 0, sizeof count);
        for (int t = 0; t < launch.threads; t++) {
            if (fibers[t].state == AT_SHUFFLE) try_shuffle(t);
        }
        for (int t = 0; t < launch.threads; t++) count[fibers[t].state]++;
        if (count[READY]) continue;
        if (count[AT_SHUFFLE] || (count[AT_BARRIER] && count[DONE])) {
            fprintf(stderr, "block %u waits for threads that never arrive\n", blockIdx.x);
            _Exit(1);
        }
        for (int t = 0; t < count[AT_BARRIER]; t++) fibers[t].state = READY;
    }
}

void* work(void*) {
    const size_t size = launch.threads * STACK_BYTES;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char* stacks = (char*)mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    fibers = (Fiber*)calloc(MAX_THREADS, sizeof(Fiber));
    unsigned char* beyond = dynamic_shared + launch.shared_bytes;
    ASAN_POISON_MEMORY_REGION(beyond, SHARED_BYTES - launch.shared_bytes);
    // CUDA promises no order of blocks, so they start from the last.
    for (int64_t block; (block = __atomic_sub_fetch(&launch.blocks, 1, __ATOMIC_RELAXED)) >= 0;) {
        blockIdx.x = block;
        launch.bases[block] = (const char*)&blockIdx;
        run_block(stacks);
    }
    ASAN_UNPOISON_MEMORY_REGION(dynamic_shared, SHARED_BYTES);
    free(fibers);
    munmap(stacks, size);
    return nullptr;
}

void take(void* to, size_t size) {
    if (fread(to, 1, size, stdin) != size) abort();
}

int64_t number() {
    int64_t value;
    take(&value, sizeof value);
    return value;
}

}  // namespace

void host::barrier() { pause_as(AT_BARRIER); }

void host::cluster_barrier(int blocks) {
    barrier();
    if (threadIdx.x == 0) {
        const int own = __atomic_add_fetch(&launch.arrivals[blockIdx.x], 1, __ATOMIC_ACQ_REL);
        const int* first = &launch.arrivals[blockIdx.x / blocks * blocks];
        for (int rank = 0; rank < blocks; rank++) {
            while (__atomic_load_n(first + rank, __ATOMIC_ACQUIRE) < own) sched_yield();
        }
    }
    barrier();
}

const void* host::in_rank(const void* own, int blocks, int rank) {
    const ptrdiff_t offset = (const char*)own - launch.bases[blockIdx.x];
    return launch.bases[blockIdx.x / blocks * blocks + rank] + offset;
}

void host::yield() {
    sched_yield();
    pause_as(READY);
}

unsigned long long host::exchange(unsigned mask, unsigned long long value, int source) {
    Fiber& self = fibers[threadIdx.x];
    self.mask = mask, self.offered = value, self.source = source;
    pause_as(AT_SHUFFLE);
    return self.received;
}

void host::run_grid(Entry kernel, long blocks, long threads, long shared_bytes, void** arguments) {
    launch = {kernel, blocks, threads, shared_bytes, arguments};
    launch.arrivals.resize(blocks), launch.bases.resize(blocks);
    pthread_t workers[WORKERS];
    for (pthread_t& worker : workers) pthread_create(&worker, nullptr, work, nullptr);
    for (pthread_t& worker : workers) pthread_join(worker, nullptr);
}

int main() {
    const int64_t count = number();
    char** buffers = new char*[count];
    int64_t* sizes = new int64_t[count];
    for (int b = 0; b < count; b++) {
        const int64_t misalignment = number();
        sizes[b] = number();
        buffers[b] = (char*)malloc(misalignment + sizes[b]) + misalignment;
        take(buffers[b], sizes[b]);
    }
    for (int64_t left = number(); left > 0; left--) {
        const host::Entry entry = host::kernels[number()];
        const int64_t blocks = number(), threads = number(), shared_bytes = number();
        const int64_t pointers = number(), values = number();
        void** arguments = new void*[pointers + values];
        for (int a = 0; a < pointers; a++) arguments[a] = &buffers[number()];
        for (int a = 0; a < values; a++) arguments[pointers + a] = new int64_t(number());
        // An entry with no threads is host code, such as an exported launcher.
        threads ? host::run_grid(entry, blocks, threads, shared_bytes, arguments) : entry(arguments);
    }
    for (int b = 0; b < count; b++) fwrite(buffers[b], 1, sizes[b], stdout);
}
