// Runs a batch of steps, each a call of one of the functions above, in a single launch.
// Each worker does its own share of a step's items, then what is left of the others' shares. It waits only for items
// that a running worker has taken, so the batch finishes however many workers the driver runs at once.
// The words at `address` are: the count of steps, the count of workers, each step's address, the processor's clock at
// the start and after each step, and the counters. The clock's words and the counters begin as zeros.
#define LINE 16  // ints in a cache line: each counter has a line to itself
__kernel void run_batch(ulong address)
{
    __global ulong *words = (__global ulong *)address;
    const long count = words[0], workers = words[1];
    __global ulong *steps = words + 2, *ticks = steps + count;
    __global int *counters = (__global int *)(ticks + count + 1);
    const int worker = __sync_fetch_and_add(counters, 1);
    if (worker >= workers) return;
    __sync_val_compare_and_swap(ticks, 0UL, __builtin_ia32_rdtsc());
    for (int position = 0; position < count; position++) {
        __global const ulong *step = (__global const ulong *)steps[position];
        __global int *finished = counters + LINE * (1 + position * (1 + workers));
        const long items = step[1];
        int done = 0;
        for (int turn = 0; turn < workers; turn++) {
            const int owner = (worker + turn) % workers;
            const int first = items * owner / workers, share = items * (owner + 1) / workers - first;
            __global int *taken = finished + LINE * (1 + owner);
            while (__atomic_load_n(taken, __ATOMIC_RELAXED) < share) {
                const int next = __sync_fetch_and_add(taken, 1);
                if (next >= share) break;
                run_item(step[0], step + 2, first + next);
                done++;
            }
        }
        if (done && __sync_add_and_fetch(finished, done) == items) ticks[1 + position] = __builtin_ia32_rdtsc();
        while (__atomic_load_n(finished, __ATOMIC_ACQUIRE) < items) __builtin_ia32_pause();
    }
}
