/* Matrix products modulo 2^64, which no BLAS offers. NumPy's are several times slower. */
#include "kernel.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#define ROWS 64 /* Of a panel, which stays in the cache while every tile passes over it. */

/* Four columns of `right` against `count` of `left`. Modulo 2^64 a product is low * low plus
 * 2^32 times the two cross terms, which one 32-bit multiplication gives side by side. */
TARGET static inline void tile(uint64_t *out, const uint64_t *left, const uint64_t *right,
                               size_t rows, size_t k, size_t d, int count, __m256i inside) {
    __m256i low[4] = {0}, cross[4] = {0};
    for (size_t row = 0; row < rows; row++) {
        __m256i m = _mm256_maskload_epi64((const long long *)right + row * d, inside);
        __m256i swapped = _mm256_shuffle_epi32(m, 0xB1);
        for (int i = 0; i < count; i++) {
            __m256i w = _mm256_set1_epi64x(left[row * k + i]);
            low[i] = _mm256_add_epi64(low[i], _mm256_mul_epu32(m, w));
            cross[i] = _mm256_add_epi32(cross[i], _mm256_mullo_epi32(swapped, w));
        }
    }
    for (int i = 0; i < count; i++) {
        long long *at = (long long *)out + i * d;
        __m256i both = _mm256_add_epi32(cross[i], _mm256_srli_epi64(cross[i], 32));
        __m256i sum = _mm256_add_epi64(low[i], _mm256_slli_epi64(both, 32));
        _mm256_maskstore_epi64(at, inside, _mm256_add_epi64(sum, _mm256_maskload_epi64(at, inside)));
    }
}

TARGET static void vector_products(uint64_t *out, const uint64_t *left, const uint64_t *right,
                                   size_t rows, size_t k, size_t d) {
    for (size_t start = 0; start < rows; start += ROWS, left += ROWS * k, right += ROWS * d) {
        size_t panel = rows - start < ROWS ? rows - start : ROWS;
        for (size_t j = 0; j < d; j += 4) {
            __m256i inside = _mm256_cmpgt_epi64(_mm256_set1_epi64x(d - j), (__m256i){0, 1, 2, 3});
            size_t i = 0;
            for (; i + 4 <= k; i += 4) tile(out + i * d + j, left + i, right + j, panel, k, d, 4, inside);
            for (; i + 2 <= k; i += 2) tile(out + i * d + j, left + i, right + j, panel, k, d, 2, inside);
            if (i < k) tile(out + i * d + j, left + i, right + j, panel, k, d, 1, inside);
        }
    }
}
#endif

void add_word_products(uint64_t *out, const uint64_t *left, const uint64_t *right, size_t rows,
                       size_t k, size_t d) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) return vector_products(out, left, right, rows, k, d);
#endif
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < k; i++)
            for (size_t j = 0; j < d; j++) out[i * d + j] += left[row * k + i] * right[row * d + j];
}
