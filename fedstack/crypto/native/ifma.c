/* Eight lanes of 52-bit limbs on AVX-512 IFMA. */
#ifdef __x86_64__
#include <immintrin.h>
#include <stdint.h>

#define NAME "ifma"
#define BACKEND ifma_backend
#define LANES 8
#ifndef TARGET /* The tests define it, to run this file on emulated instructions. */
#define TARGET __attribute__((target("avx512f,avx512ifma")))
#endif

typedef uint64_t Vector __attribute__((vector_size(64)));
typedef struct {
    Vector low, high; /* low + high * 2^52; each has room for 4096 terms */
} Sum;

static int supported(void) { return __builtin_cpu_supports("avx512ifma") != 0; }
static int limb_bits(int bits) { return (void)bits, 52; }

TARGET static inline Vector low_product(Vector a, Vector b) {
    return (Vector)_mm512_madd52lo_epu64((__m512i){0}, (__m512i)a, (__m512i)b);
}
TARGET static inline Sum add_product(Sum s, Vector a, Vector b) {
    return (Sum){(Vector)_mm512_madd52lo_epu64((__m512i)s.low, (__m512i)a, (__m512i)b),
                 (Vector)_mm512_madd52hi_epu64((__m512i)s.high, (__m512i)a, (__m512i)b)};
}
TARGET static inline Sum add(Sum s, Sum t) { return (Sum){s.low + t.low, s.high + t.high}; }
TARGET static inline Sum widen(Vector a) { return (Sum){.low = a}; }
TARGET static inline Vector low(Sum s) { return s.low; }
TARGET static inline Sum carry(Sum s, int bits) { return widen((s.low >> bits) + s.high); }

#include "lanes.h"
#endif
