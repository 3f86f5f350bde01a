/* Four lanes of 27- or 28-bit limbs on AVX2, which multiplies 32 bits by 32. */
#ifdef __x86_64__
#include <immintrin.h>
#include <stdint.h>

#define NAME "avx2"
#define BACKEND avx2_backend
#define LANES 4
#define TARGET __attribute__((target("avx2")))

typedef uint64_t Vector __attribute__((vector_size(32)));
typedef Vector Sum;

static int supported(void) { return __builtin_cpu_supports("avx2") != 0; }
/* A column sums three products per limb. 64 bits hold 256 of 28-bit limbs, 1024 of 27-bit ones. */
static int limb_bits(int bits) { return bits + 4 <= 84 * 28 ? 28 : 27; }

TARGET static inline Vector low_product(Vector a, Vector b) {
    return (Vector)_mm256_mul_epu32((__m256i)a, (__m256i)b);
}
TARGET static inline Sum add_product(Sum s, Vector a, Vector b) {
    s += low_product(a, b);
    __asm__("" : "+x"(s)); /* Or GCC regroups a tile's additions, and runs out of registers. */
    return s;
}
TARGET static inline Sum add(Sum s, Sum t) { return s + t; }
TARGET static inline Sum widen(Vector a) { return a; }
TARGET static inline Vector low(Sum s) { return s; }
TARGET static inline Sum carry(Sum s, int bits) { return s >> bits; }

#include "lanes.h"
#endif
