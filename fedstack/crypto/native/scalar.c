/* One lane of 60-bit limbs, for any 64-bit processor. */
#include <stdint.h>

#define NAME "scalar"
#define BACKEND scalar_backend
#define LANES 1
#define TARGET

typedef uint64_t Vector;
typedef unsigned __int128 Sum;

static int supported(void) { return 1; }
/* A column sums three products for each of at most 69 limbs, and 128 bits hold 256. */
static int limb_bits(int bits) { return (void)bits, 60; }

static inline Vector low_product(Vector a, Vector b) { return a * b; }
static inline Sum add_product(Sum s, Vector a, Vector b) { return s + (Sum)a * b; }
static inline Sum add(Sum s, Sum t) { return s + t; }
static inline Sum widen(Vector a) { return a; }
static inline Vector low(Sum s) { return (Vector)s; }
static inline Sum carry(Sum s, int bits) { return s >> bits; }

#include "lanes.h"
