// Some CPU drivers call built-in functions where they should inline them, which costs a kernel its registers.
// So the smallest ones are macros, written in clang's own terms where it compiles for a CPU.
#if defined(FOR_CPU) && defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define unaligned(vector) struct __attribute__((packed, may_alias)) { vector value; }
#define load(type, n, at) (((__global const unaligned(type##n) *)(at))->value)
#define store(type, n, at, x) (((__global unaligned(type##n) *)(at))->value = (x))
#define store_private(type, n, at, x) (((unaligned(type##n) *)(at))->value = (x))
#define convert(vector, x) __builtin_convertvector(x, vector)
#define expect(at) __builtin_prefetch(at, 0, 2)
#define expect_soon(at) __builtin_prefetch(at, 0, 3)  // into the first-level cache
#define INLINE __attribute__((always_inline)) static
// Without the width, clang splits 512-bit vectors in two for most processors that have them.
#define BATCHED __attribute__((noinline, min_vector_width(512))) static
#if __has_builtin(__builtin_elementwise_max)
#define int_min __builtin_elementwise_min
#define int_max __builtin_elementwise_max
#endif
#else
#define load(type, n, at) vload##n(0, at)
#define store(type, n, at, x) vstore##n(x, 0, at)
#define store_private store
#define convert(vector, x) convert_##vector(x)
#define expect(at)
#define expect_soon(at)
#define INLINE
#endif
#ifndef int_min
#define int_min min
#define int_max max
#endif
// Both keep a NaN that is their first argument.
#define least(a, b) ((a) > (b) ? (b) : (a))
#define greatest(a, b) ((a) < (b) ? (b) : (a))
