/* A backend: spreads a batch over the lanes and drives the products of montgomery.h. */
#include <stdlib.h>
#include <string.h>

#include "montgomery.h"

#define MAX_WORDS (MAX_BITS / 64 + 1)
#define WINDOW 4 /* A fifth bit saves less in products than it costs in scanning the table. */

typedef union {
    Vector vector;
    uint64_t lane[LANES];
} Lanes;

typedef struct {
    Context context;
    Number value, factor;
    uint64_t idle[2 * MAX_WORDS]; /* The row of the lanes that have no work. */
    Number table[];
} Workspace;

/* Cuts the words at rows[lane] + skip into limbs. */
TARGET static void load_digit(const Context *context, Vector *limbs, const uint64_t *const *rows,
                              int skip) {
    const Ring ring = context->ring;
    const Vector mask = context->mask;
    Lanes words[MAX_WORDS + 1];
    for (int i = 0; i < ring.words; i++)
        for (int lane = 0; lane < LANES; lane++) words[i].lane[lane] = rows[lane][skip + i];
    words[ring.words].vector = (Vector){0};
    for (int i = 0, bit = 0; i < ring.limbs; i++, bit += ring.limb_bits) {
        Vector limb = words[bit >> 6].vector >> (bit & 63);
        if ((bit & 63) + ring.limb_bits > 64) limb |= words[(bit >> 6) + 1].vector << (-bit & 63);
        limbs[i] = limb & mask;
    }
}

TARGET static void store_digit(const Context *context, const Vector *limbs, uint64_t *const *rows,
                               int skip) {
    const Ring ring = context->ring;
    Lanes words[MAX_WORDS + 1];
    for (int i = 0; i <= ring.words; i++) words[i].vector = (Vector){0};
    for (int i = 0, bit = 0; i < ring.limbs; i++, bit += ring.limb_bits) {
        words[bit >> 6].vector |= limbs[i] << (bit & 63);
        if ((bit & 63) + ring.limb_bits > 64)
            words[(bit >> 6) + 1].vector = limbs[i] >> (-bit & 63);
    }
    for (int i = 0; i < ring.words; i++)
        for (int lane = 0; lane < LANES; lane++) rows[lane][skip + i] = words[i].lane[lane];
}

TARGET static void load(const Context *context, Number *x, const uint64_t *const *rows) {
    load_digit(context, LIMBS(x->low), rows, 0);
    if (context->ring.digits == 2) load_digit(context, LIMBS(x->high), rows, context->ring.words);
}

TARGET static void store(const Context *context, const Number *x, uint64_t *const *rows) {
    store_digit(context, LIMBS(x->low), rows, 0);
    if (context->ring.digits == 2) store_digit(context, LIMBS(x->high), rows, context->ring.words);
}

/* On the heap, as a thread's stack may be as small as 128 kB. */
TARGET static Workspace *new_workspace(const Ring *ring, int entries) {
    size_t size = sizeof(Workspace) + entries * sizeof(Number);
    Workspace *work = aligned_alloc(64, (size + 63) / 64 * 64);
    if (!work) return NULL;
    memset(work, 0, size);

    uint64_t inverse = ring->root[0]; /* Right to 3 bits; each of Newton's steps doubles that. */
    for (int i = 0; i < 5; i++) inverse *= 2 - ring->root[0] * inverse;
    Context *context = &work->context;
    context->ring = *ring;
    context->mask += (UINT64_C(1) << ring->limb_bits) - 1;
    context->inverse = context->mask & -inverse;

    const uint64_t *roots[LANES], *offsets[LANES];
    for (int lane = 0; lane < LANES; lane++) roots[lane] = ring->root, offsets[lane] = ring->offset;
    load_digit(context, LIMBS(context->root), roots, 0);
    load_digit(context, LIMBS(context->offset), offsets, 0);
    return work;
}

/* A lane takes the next chain as soon as its own ends, so unequal lengths waste nothing. */
TARGET static int chains(const Ring *ring, uint64_t *out, const uint64_t *table,
                         const int64_t *steps, const int64_t *bounds, size_t count) {
    Workspace *work = new_workspace(ring, 0);
    if (!work) return -1;
    Context *context = &work->context;
    const size_t size = ring->digits * ring->words;
    int64_t at[LANES] = {0}, end[LANES] = {0};
    uint64_t *rows[LANES];

    for (size_t next = 0;;) {
        int64_t run = INT64_MAX; /* Steps until the first lane is done. */
        for (int lane = 0; lane < LANES; lane++) {
            for (; at[lane] == end[lane] && next < count; next++) {
                rows[lane] = out + next * size;
                memcpy(rows[lane], table + steps[bounds[next]] * size, 8 * size);
                at[lane] = bounds[next] + 1, end[lane] = bounds[next + 1];
            }
            if (at[lane] == end[lane]) rows[lane] = work->idle;
            else if (end[lane] - at[lane] < run) run = end[lane] - at[lane];
        }
        if (run == INT64_MAX) break;

        load(context, &work->value, (const uint64_t *const *)rows);
        while (run--) {
            const uint64_t *factors[LANES];
            int squares = 0, products = 0;
            for (int lane = 0; lane < LANES; lane++) {
                factors[lane] = rows[lane];
                if (at[lane] == end[lane]) continue;
                int64_t step = steps[at[lane]++];
                if (step == SQUARE) squares++;
                else products++, factors[lane] = table + step * size;
                if (at[lane] < end[lane] && steps[at[lane]] != SQUARE)
                    for (size_t word = 0; word < size; word += 8)
                        __builtin_prefetch(table + steps[at[lane]] * size + word);
            }
            if (!products) {
                square(context, &work->value);
                continue;
            }
            if (squares) store(context, &work->value, rows); /* They multiply by their own row. */
            load(context, &work->factor, factors);
            multiply(context, &work->value, &work->factor);
        }
        store(context, &work->value, rows);
    }
    free(work);
    return 0;
}

/* Each lane's entry of the table. All entries are read, so the addresses do not show which. */
TARGET static void select_entry(Workspace *work, Number *x, Vector entry) {
    Vector chosen[1 << WINDOW];
    for (uint64_t j = 0; j < 1 << WINDOW; j++) chosen[j] = -(((entry ^ j) - 1) >> 63);
    for (int digit = 0; digit < work->context.ring.digits; digit++)
        for (int i = 0; i < work->context.ring.limbs; i++) {
            Vector limb = {0};
            for (int j = 0; j < 1 << WINDOW; j++)
                limb |= chosen[j] & LIMBS(*(digit ? &work->table[j].high : &work->table[j].low))[i];
            LIMBS(*(digit ? &x->high : &x->low))[i] = limb;
        }
}

TARGET static int power(const Ring *ring, uint64_t *out, const uint64_t *bases, const uint64_t *one,
                        const uint8_t *exponents, int bits, size_t count) {
    Workspace *work = new_workspace(ring, 1 << WINDOW);
    if (!work) return -1;
    Context *context = &work->context;
    const size_t size = ring->digits * ring->words, bytes = (bits + 7) / 8;
    const int top = (bits - 1) / WINDOW * WINDOW;

    for (size_t first = 0; first < count; first += LANES) {
        const uint64_t *ones[LANES], *sources[LANES];
        uint64_t *rows[LANES];
        size_t item[LANES]; /* Lanes past the end repeat the first one's work. */
        for (int lane = 0; lane < LANES; lane++) {
            item[lane] = first + lane < count ? first + lane : first;
            ones[lane] = one, sources[lane] = bases + item[lane] * size;
            rows[lane] = out + item[lane] * size;
        }
        load(context, &work->table[0], ones);
        load(context, &work->table[1], sources);
        for (int j = 2; j < 1 << WINDOW; j++) {
            work->table[j] = work->table[j % 2 ? j - 1 : j / 2];
            if (j % 2) multiply(context, &work->table[j], &work->table[1]);
            else square(context, &work->table[j]);
        }

        for (int bit = top; bit >= 0; bit -= WINDOW) {
            Lanes entry;
            for (int lane = 0; lane < LANES; lane++)
                entry.lane[lane] = exponents[item[lane] * bytes + bit / 8] >> bit % 8 & 15;
            select_entry(work, bit == top ? &work->value : &work->factor, entry.vector);
            if (bit == top) continue;
            for (int i = 0; i < WINDOW; i++) square(context, &work->value);
            multiply(context, &work->value, &work->factor);
        }
        store(context, &work->value, rows);
    }
    free(work);
    return 0;
}

const Backend BACKEND = {NAME, supported, limb_bits, chains, power};
