/* Montgomery products of LANES independent numbers, with no branch or address that depends on them.
 *
 * The including file defines Vector (a limb of each lane), Sum (a column of limb products, whose
 * carries wait until it is complete) and the six operations on them. */
#include "kernel.h"

#define INLINE TARGET static inline __attribute__((always_inline))
#define BLOCK 4 /* Columns summed at once: they share their loads and hide each other's latency. */
#define EACH(j) _Pragma("GCC unroll 4") for (int j = 0; j < BLOCK; j++)
#define MAX_LIMBS ((MAX_BITS + 4 + 26) / 27)

/* The zeros on both sides of the limbs let a block run over the ends. */
typedef struct {
    Vector padded[BLOCK + MAX_LIMBS + 2 * BLOCK];
} Digit;
#define LIMBS(digit) ((digit).padded + BLOCK)

typedef struct {
    Digit low, high;
} Number;

typedef struct {
    Ring ring;
    Vector mask, inverse; /* A limb of ones, and -1/n modulo the limb's base. */
    Digit root, offset, quotient, spare;
} Context;

/* Adds a[i] * b[column + j - i] to sums[j], for i in [from, to), in square tiles. The last tile
 * may reach below `from`, where one factor is always padding. */
INLINE void add_products(Sum *sums, const Vector *a, const Vector *b, int column, int from,
                         int to) {
    const Vector *stop = a + from;
    for (a += to, b += column - to; a > stop; a -= BLOCK, b += BLOCK) {
        EACH(i) EACH(j) sums[j] = add_product(sums[j], a[-1 - i], b[1 + i + j]);
    }
}

/* What `reduce` divides by R. The last two make a high digit, less the low one's quotient. */
typedef enum { AB, AA, AB_PLUS_CD, TWICE_AB } Form;

/* out = (form + quotient * n) / R, for the one quotient below R that makes it exact.
 * `out` may be an operand, as a limb is written only after its last use. */
INLINE void reduce(Context *context, Form form, Vector *out, const Vector *a, const Vector *b,
                   const Vector *c, const Vector *d) {
    const int limbs = context->ring.limbs, bits = context->ring.limb_bits;
    const Vector *root = LIMBS(context->root), *offset = LIMBS(context->offset), zero = {0};
    Vector *quotient = LIMBS(context->quotient);
    Sum carried = widen(zero);

    for (int column = 0; column < 2 * limbs; column += BLOCK) {
        int from = column < limbs ? 0 : column - limbs + 1;
        int to = column + BLOCK < limbs ? column + BLOCK : limbs;
        Sum sums[BLOCK];
        EACH(j) sums[j] = widen(zero);

        if (form == AA) { /* Each pair of limbs once, doubled, and then the diagonal. */
            const Vector *middle = a + column / 2;
            add_products(sums, a, a, column, from, column / 2);
            EACH(j) if (j) sums[j] = add_product(sums[j], middle[0], middle[j]);
            sums[3] = add_product(sums[3], middle[1], middle[2]);
            EACH(j) sums[j] = add(sums[j], sums[j]);
            sums[0] = add_product(sums[0], middle[0], middle[0]);
            sums[2] = add_product(sums[2], middle[1], middle[1]);
        } else {
            add_products(sums, a, b, column, from, to);
        }
        if (form == AB_PLUS_CD) add_products(sums, c, d, column, from, to);
        if (form == TWICE_AB) EACH(j) sums[j] = add(sums[j], sums[j]);
        add_products(sums, quotient, root, column, from, column < limbs ? column : limbs);

        EACH(j) {
            int at = column + j;
            if (at < limbs && form >= AB_PLUS_CD) /* -q = (R - 1 - q) + (1 - R), never negative. */
                sums[j] = add(sums[j], widen((quotient[at] ^ context->mask) + offset[at]));
            sums[j] = add(sums[j], carried);
            if (at < limbs) {
                Vector limb = low_product(low(sums[j]), context->inverse) & context->mask;
                EACH(k) if (k >= j) sums[k] = add_product(sums[k], limb, root[k - j]);
                quotient[at] = limb;
            } else { /* Past the last limb this writes zeros, as the result is below R. */
                out[at - limbs] = low(sums[j]) & context->mask;
            }
            carried = carry(sums[j], bits);
        }
    }
}

/* Modulo n^2, (a + bn)(c + dn) = ac + (ad + bc)n. Reducing ac gives ac = uR - qn, so the product
 * over R is u + ((ad + bc - q) / R)n: five passes of n's length, where a plain one takes eight. */
TARGET static void multiply(Context *context, Number *x, const Number *y) {
    Vector *a = LIMBS(x->low), *b = LIMBS(x->high), *spare = LIMBS(context->spare);
    int two = context->ring.digits == 2;
    reduce(context, AB, two ? spare : a, a, LIMBS(y->low), NULL, NULL);
    if (!two) return;
    reduce(context, AB_PLUS_CD, b, a, LIMBS(y->high), b, LIMBS(y->low));
    for (int i = 0; i < context->ring.limbs; i++) a[i] = spare[i];
}

/* Three and a half passes. */
TARGET static void square(Context *context, Number *x) {
    Vector *a = LIMBS(x->low), *b = LIMBS(x->high), *spare = LIMBS(context->spare);
    int two = context->ring.digits == 2;
    reduce(context, AA, two ? spare : a, a, NULL, NULL, NULL);
    if (!two) return;
    reduce(context, TWICE_AB, b, a, b, NULL, NULL);
    for (int i = 0; i < context->ring.limbs; i++) a[i] = spare[i];
}
