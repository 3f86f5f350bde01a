/* Stands in for the compiler's header, so that ifma.c runs on a processor without AVX-512.
 * VPMADD52LUQ and VPMADD52HUQ add the low or high 52 bits of the product of two lanes' low 52. */
#include <stdint.h>

#define TARGET
#define __builtin_cpu_supports(feature) 1

typedef long long __m512i __attribute__((vector_size(64)));

static inline __m512i madd52(__m512i sum, __m512i a, __m512i b, int shift) {
    const uint64_t mask = (UINT64_C(1) << 52) - 1;
    for (int lane = 0; lane < 8; lane++) {
        unsigned __int128 product = (unsigned __int128)(a[lane] & mask) * (b[lane] & mask);
        sum[lane] = (uint64_t)sum[lane] + ((uint64_t)(product >> shift) & mask);
    }
    return sum;
}

#define _mm512_madd52lo_epu64(sum, a, b) madd52(sum, a, b, 0)
#define _mm512_madd52hi_epu64(sum, a, b) madd52(sum, a, b, 52)
