/* Vectors, threads and small matrix products. GCC's vector extensions, which Clang shares, let
 * one source serve AVX-512, AVX2 and NEON. Every field that Python fills has 8 bytes. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__AVX512F__)
enum { LANES = 16, BLOCK = 4 }; /* Floats in a vector, and the most vectors of a row in registers. */
#elif defined(__AVX__)
enum { LANES = 8, BLOCK = 2 };
#elif defined(__aarch64__)
enum { LANES = 4, BLOCK = 4 };
#else
enum { LANES = 4, BLOCK = 2 };
#endif
enum { PANEL = LANES * BLOCK };
enum { DONE, BAD_INDEX, NO_MEMORY };

typedef int64_t Int;
typedef float Vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Mask __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef struct { float *at; Int stride; } Rows;

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8") for
#define AT(p) (*(Vec *)(p))

INLINE Int least(Int a, Int b) { return a < b ? a : b; }
INLINE Int greatest(Int a, Int b) { return a > b ? a : b; }
INLINE Int padded(Int width) { return (width + LANES - 1) / LANES * LANES; }
INLINE float *row_of(Rows rows, Int i) { return rows.at + i * rows.stride; }
INLINE Vec only(Mask where, Vec x) { return (Vec)(where & (Mask)x); }

/* The greater of each pair, or NaN if either is. */
INLINE Vec greater(Vec a, Vec b) {
    Mask take = (b > a) | (b != b);
    return (Vec)((take & (Mask)b) | (~take & (Mask)a));
}

/* A mask is stored as one Bits, which says where a gradient passes ReLU and dropout. */
typedef uint16_t Bits;

INLINE Bits packed(Mask m) {
#if defined(__AVX512F__)
    return __builtin_ia32_cmpd512_mask(m, (Mask){0}, 4, 0xffff); /* 4: not equal. */
#elif defined(__AVX__)
    return __builtin_ia32_movmskps256((Vec)m);
#else
    return (m[0] & 1) | (m[1] & 2) | (m[2] & 4) | (m[3] & 8);
#endif
}

INLINE Mask unpacked(Bits bits) {
    static const int32_t each[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768};
    return (*(const Mask *)each & bits) != 0;
}

/* The first `n` floats of a vector. Only the end of a row has fewer than LANES. */
INLINE Vec load(const float *p, Int n) {
    if (n >= LANES) return AT(p);
#if defined(__AVX512F__)
    return __builtin_ia32_loadups512_mask(p, (Vec){0}, (1 << n) - 1);
#else
    Vec x = {0};
    UNROLLED (int i = 0; i < LANES; i++) if (i < n) x[i] = p[i];
    return x;
#endif
}

INLINE void store(float *p, Int n, Vec x) {
    if (n >= LANES) AT(p) = x;
#if defined(__AVX512F__)
    else __builtin_ia32_storeups512_mask(p, x, (1 << n) - 1);
#else
    else UNROLLED (int i = 0; i < LANES; i++) if (i < n) p[i] = x[i];
#endif
}

/* Runs the statements on each vector of a row: `n` floats from column `c`. */
#define ALONG(width, ...) do { \
    Int c = 0; \
    for (const Int n = LANES; c + n <= (width); c += n) { __VA_ARGS__; } \
    const Int n = (width) - c; \
    if (n) { __VA_ARGS__; } \
} while (0)

/* Calls `f(v, n)` for `v` vectors of `n` floats from column `c`, with constants where it can. */
#define BY_COLUMNS(width, f) \
    for (Int c = 0, left; (left = (width) - c) > 0;) { \
        if (left >= 4 * LANES) error |= f(4, LANES), c += 4 * LANES; \
        else if (left >= 2 * LANES) error |= f(2, LANES), c += 2 * LANES; \
        else error |= f(1, left), c += LANES; \
    }

/* Up to 4 by 4 floats. */
INLINE void transpose(Rows from, Int rows, Int columns, Rows to) {
    typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
    if (rows == 4 && columns == 4) {
        Four x[4];
        UNROLLED (int i = 0; i < 4; i++) x[i] = *(Four *)row_of(from, i);
        UNROLLED (int k = 0; k < 4; k++) *(Four *)row_of(to, k) = (Four){x[0][k], x[1][k], x[2][k], x[3][k]};
    } else
        for (Int i = 0; i < rows; i++)
            for (Int k = 0; k < columns; k++) row_of(to, k)[i] = row_of(from, i)[k];
}

INLINE void fail(Int *status, int error) {
    if (error) __atomic_store_n(status, error, __ATOMIC_RELAXED);
}

INLINE void prefetch(const float *p, Int n) {
    for (Int c = 0; c < n; c += 16) __builtin_prefetch(p + c);
}

/* A large block gets huge pages, whose first touch is far cheaper: see memory.py. */
INLINE float *floats(Int n) {
    float *block = aligned_alloc(64, (n / 16 + 1) * 64);
#ifdef MADV_HUGEPAGE
    if (block && n >> 20) madvise((void *)((uintptr_t)block & -4096), n * sizeof(float), MADV_HUGEPAGE);
#endif
    return block;
}

/* Work is cut into shares, and threads take them in any order: what a share computes does not
 * depend on who runs it. The threads are torch's own, started by its runtime's GOMP_parallel. */
typedef struct {
    void (*parallel)(void (*)(void *), void *, unsigned, unsigned);
    Int size;
} Team;

typedef struct {
    void (*work)(void *, Int);
    void *job;
    Int shares, next;
} Queue;

static void take_shares(void *given) {
    Queue *q = given;
    for (Int s; (s = __atomic_fetch_add(&q->next, 1, __ATOMIC_RELAXED)) < q->shares;)
        q->work(q->job, s);
}

static void share_out(Team team, void (*work)(void *, Int), void *job, Int shares) {
    Queue queue = {work, job, shares, 0};
    if (team.size > 1 && shares > 1) team.parallel(take_shares, &queue, team.size, 0);
    else take_shares(&queue);
}

/* Memory that will be needed next. A product asks for `step` floats of it with each of its blocks, so
 * that they arrive while it computes. */
typedef struct { const float *at, *end; } Span;
typedef struct { Int spans, step; Span span[16]; } Ahead;

INLINE void fetch_some(Ahead *ahead) {
    Span *s = ahead->span + ahead->spans - 1;
    const float *at = s->at, *end = at + ahead->step;
    for (s->at = end; at < end; at += 64) UNROLLED (int i = 0; i < 4; i++) __builtin_prefetch(at + 16 * i, 0, 2);
    ahead->spans -= end >= s->end;
}

/* C = A B, or C += A B. A may be transposed: its entry (i, k) is a[i * a_row + k * a_step]. */
typedef struct {
    const float *a, *b;
    float *c;
    Int a_row, a_step, b_row, c_row, depth, add;
} Product;

/* `m` rows by `v` vectors of C, which stay in registers. */
INLINE void product_block(const Product *p, Ahead *ahead, int m, int v, Int row, Int column) {
    const float *a = p->a + row * p->a_row, *b = p->b + column;
    float *c = p->c + row * p->c_row + column;
    Vec sum[6][BLOCK];
    if (ahead && ahead->spans) fetch_some(ahead);
    UNROLLED (int i = 0; i < m; i++)
        UNROLLED (int j = 0; j < v; j++)
            sum[i][j] = p->add ? AT(c + i * p->c_row + j * LANES) : (Vec){0};
    for (Int k = 0; k < p->depth; k++, a += p->a_step, b += p->b_row)
        UNROLLED (int i = 0; i < m; i++)
            UNROLLED (int j = 0; j < v; j++) sum[i][j] += a[i * p->a_row] * AT(b + j * LANES);
    UNROLLED (int i = 0; i < m; i++)
        UNROLLED (int j = 0; j < v; j++) AT(c + i * p->c_row + j * LANES) = sum[i][j];
}

INLINE void product_columns(const Product *p, Ahead *ahead, int v, Int rows, Int column) {
    Int row = 0;
    for (; rows - row >= 6 && rows - row != 8; row += 6) product_block(p, ahead, 6, v, row, column);
    for (; rows - row >= 4; row += 4) product_block(p, ahead, 4, v, row, column);
    for (; row < rows; row++) product_block(p, ahead, 1, v, row, column);
}

/* `width` is at most PANEL. B and C are padded to whole vectors. */
static inline void fetching_product(Product p, Int rows, Int width, Ahead *ahead) {
    Int column = 0;
    if (width > PANEL - LANES) product_columns(&p, ahead, BLOCK, rows, 0), column = PANEL;
    else if (BLOCK > 2 && width > LANES) product_columns(&p, ahead, 2, rows, 0), column = 2 * LANES;
    if (column < width) product_columns(&p, ahead, 1, rows, column);
}

INLINE void product(Product p, Int rows, Int width) { fetching_product(p, rows, width, NULL); }
