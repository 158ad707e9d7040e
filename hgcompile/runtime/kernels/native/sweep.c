/* One sweep over rows, which is every product, pool and spread, and all their gradients:
 *
 *     [output 1 | output 2 | ...] = [input 1 | input 2 | ...] @ W, plus each output's addends
 *     outer = [other 1 | other 2 | ...].T @ [input 1 | input 2 | ...]
 *
 * Inputs, addends and others are terms: rows, or sums over bags of rows. A tile of rows at a time is
 * gathered into the cache, multiplied there and written once. sweeps.py fills in these structs. */

#include "vectors.h"

enum { TILE = 96 }; /* Rows that are gathered and multiplied at once; twice as many if narrow. */
enum { ROWS_AHEAD = 24 };
enum { ENTRIES_AHEAD = 60 }; /* How far prefetching runs ahead: whole bags of up to 6 entries. */
enum { NEAR_VALUES = 1 << 17 }; /* A table up to this size stays in the cache unasked. */
enum { NEAR, FAR, MASKED, STACKED, MAX, EQUAL }; /* The kinds of loop over a bag. */

typedef struct { Rows rows; Int count; } Table;
typedef struct { const int32_t *index, *starts; Int entries; } Bags;

typedef struct {
    Int rows, width;
    Bags head, tail;      /* With no bags, row i of the term is row i of the table. */
    const Int *owner;     /* The row to which each piece of the tail belongs, in order. */
    Int pieces;
    float *piece_sums;    /* Filled in here. */
    const float *factor;  /* Optional: for each row of the tables, */
    const float *scale;   /* and for each row of the term. */
    const Int *picks;     /* Optional, with no bags: row i is the table's picks[i], or 0 for -1. */
    const Bits *passes;   /* Optional: the table is 0 wherever this is. */
    Int largest;          /* Take the maximum of each bag, not its sum. */
    Rows compared, wanted; /* Optional: entry j counts in row i where compared[j] == wanted[i]. */
    Int tables;
    Table table[];        /* Their rows are numbered through, and a bag names them in order. */
} Term;

typedef struct {
    Rows rows;
    Int width, addends, relu;
    const float *scale; /* Optional: for each row. */
    Rows gate;          /* Optional: the output is 0 wherever this is at most 0. */
    Rows residual;      /* Optional: added after ReLU. */
    Bits *passes;       /* Optional: receives where ReLU passes a gradient. */
    Rows total;         /* Optional: the output is added to this as well. */
} Output;

typedef struct { Rows stored; Int transposed, row, column, rows, columns; } Block;

typedef struct {
    Team team;
    Int rows, inputs, others, outputs, blocks;
    float *outer;
    /* Then the blocks of W, the outputs, and the terms: inputs, others, each output's addends. */
} Sweep;

typedef struct {
    Sweep s;
    const Block *block;
    const Output *output;
    Term **term, *tailed;
    Int in, out, other, shares, run, error; /* Widths side by side, and the rows of a run. */
    float *weights, *outers;
} Job;

/* `v` vectors, or `n` floats of one, of `count` bags from the head or the tail. */
INLINE int reduce_columns(const Term *t, int tail, Int first, Int count, Rows to, int add,
                          Int column, int v, Int n, int kind) {
    const Bags bags = tail ? t->tail : t->head;
    const Table only_table = t->table[0], *last = t->table + t->tables - 1;
    const float *factor = t->factor, *scale = tail ? NULL : t->scale;
    const Bits *passes = t->passes + column / LANES;
    const Int vectors = padded(t->width) / LANES;
    for (Int i = first; i < first + count; i++) {
        Int k = bags.starts[i], end = bags.starts[i + 1], skipped = 0;
        if (k < 0 || end > bags.entries) return BAD_INDEX;
        const int32_t *later = bags.index + least(ENTRIES_AHEAD, bags.entries - end);
        const Table *table = kind == STACKED ? t->table : &only_table;
        Vec sum[4], wanted[4];
        UNROLLED (int c = 0; c < v; c++) {
            sum[c] = (Vec){0} - (kind == MAX && k < end ? __builtin_inff() : 0);
            if (kind != EQUAL) continue;
            wanted[c] = load(row_of(t->wanted, tail ? t->owner[i] : i) + column + c * LANES, n);
        }
        for (; k < end; k++) {
            const Int j = bags.index[k];
            for (; (uint64_t)(j - skipped) >= (uint64_t)table->count; skipped += table++->count)
                if (kind != STACKED || table == last) return BAD_INDEX;
            const float *x = row_of(table->rows, j - skipped) + column;
            const Rows far = kind == EQUAL ? t->compared : table->rows;
            if (kind != NEAR) prefetch(row_of(far, later[k] - skipped) + column, v * LANES);
            const float f = kind == STACKED && factor ? factor[j] : 1;
            UNROLLED (int c = 0; c < v; c++) {
                Vec z = load(x + c * LANES, n);
                if (kind == MAX) sum[c] = greater(sum[c], z);
                else if (kind == MASKED) sum[c] += only(unpacked(passes[j * vectors + c]), z);
                else if (kind != EQUAL) sum[c] += f * z;
                else {
                    Mask equal = load(row_of(far, j) + column + c * LANES, n) == wanted[c];
                    sum[c] += only(equal, (Vec){0} + 1) * z;
                }
            }
        }
        float *y = row_of(to, i - first) + column, s = scale ? scale[i] : 1;
        UNROLLED (int c = 0; c < v; c++, y += LANES)
            store(y, n, add ? load(y, n) + s * sum[c] : s * sum[c]);
    }
    return DONE;
}

/* Each kind and each number of vectors gets a loop of its own. */
static int reduce(const Term *t, int tail, Int first, Int count, Rows to, int add) {
#define OF_KIND(v, n, kind) reduce_columns(t, tail, first, count, to, add, c, v, n, kind)
#define COLUMNS(v, n) (t->largest ? OF_KIND(v, n, MAX) : t->wanted.at ? OF_KIND(v, n, EQUAL) : \
    t->tables > 1 || t->factor ? OF_KIND(v, n, STACKED) : t->passes ? OF_KIND(v, n, MASKED) : \
    t->table[0].count * t->width > NEAR_VALUES ? OF_KIND(v, n, FAR) : OF_KIND(v, n, NEAR))
    int error = DONE;
    BY_COLUMNS(t->width, COLUMNS);
    return error;
#undef COLUMNS
}

static void reduce_piece(void *job, Int piece) {
    Job *j = job;
    const Term *t = j->tailed;
    Rows to = {t->piece_sums + piece * t->width, 0};
    int is_owned = (uint64_t)t->owner[piece] < (uint64_t)j->s.rows;
    fail(&j->error, is_owned ? reduce(t, 1, piece, 1, to, 0) : BAD_INDEX);
}

/* The same for a term with no bags. */
INLINE int copy_columns(const Term *t, Int first, Int count, Rows to, int add, Int column, int v, Int n) {
    const Table table = t->table[0];
    const Int *picks = t->picks, rows = t->rows, vectors = padded(t->width) / LANES;
    const float *scale = t->scale;
    const Bits *passes = t->passes;
    for (Int i = first; i < first + count; i++) {
        const Int j = picks ? picks[i] : i, later = picks ? picks[least(i + ROWS_AHEAD, rows - 1)] : i + ROWS_AHEAD;
        if (j < -1 || j >= table.count) return BAD_INDEX;
        const float *x = row_of(table.rows, j) + column;
        float *y = row_of(to, i - first) + column;
        prefetch(row_of(table.rows, later) + column, v * LANES);
        Vec z[4] = {{0}};
        if (j >= 0) UNROLLED (int c = 0; c < v; c++) z[c] = load(x + c * LANES, n);
        if (scale) UNROLLED (int c = 0; c < v; c++) z[c] *= scale[i];
        if (passes && j >= 0) UNROLLED (int c = 0; c < v; c++)
            z[c] = only(unpacked(passes[j * vectors + column / LANES + c]), z[c]);
        if (add) UNROLLED (int c = 0; c < v; c++) z[c] += load(y + c * LANES, n);
        UNROLLED (int c = 0; c < v; c++) store(y + c * LANES, n, z[c]);
    }
    return DONE;
}

/* Write `count` rows of a term to `to`, or add them. */
static int gather(const Term *t, Int first, Int count, Rows to, int add) {
    const Int width = t->width;
    int error = DONE;
#define COPY(v, n) copy_columns(t, first, count, to, add, c, v, n)
    if (t->head.starts) error = reduce(t, 0, first, count, to, add);
    else BY_COLUMNS(width, COPY);
    Int piece = 0;
    for (Int above = t->pieces, middle; piece < above;)
        if (t->owner[middle = (piece + above) / 2] < first) piece = middle + 1;
        else above = middle;
    for (Int row; piece < t->pieces && (row = t->owner[piece]) < first + count; piece++) {
        if (row < first) return BAD_INDEX;
        const float *x = t->piece_sums + piece * width, s = t->scale ? t->scale[row] : 1;
        float *y = row_of(to, row - first);
        if (t->largest) ALONG(width, store(y + c, n, greater(load(y + c, n), load(x + c, n))));
        else ALONG(width, store(y + c, n, load(y + c, n) + s * load(x + c, n)));
    }
    return error;
}

static int side_by_side(Term **term, Int terms, Int first, Int count, Rows to) {
    int error = DONE;
    for (Int i = 0; i < terms; to.at += term[i++]->width) error |= gather(term[i], first, count, to, 0);
    return error;
}

INLINE int finish_columns(Output o, Int first, Int count, Rows from, Int column, int v, Int n) {
#define EACH UNROLLED (int c = 0; c < v; c++)
#define OF(rows) (row_of(rows, i) + column + c * LANES)
    const Int vectors = padded(o.width) / LANES;
    for (Int i = first; i < first + count; i++) {
        Vec z[4];
        EACH z[c] = load(row_of(from, i - first) + column + c * LANES, n);
        if (o.scale) EACH z[c] *= o.scale[i];
        if (o.passes) EACH o.passes[i * vectors + column / LANES + c] = packed(~(z[c] <= 0));
        if (o.relu) EACH z[c] = only(~(z[c] <= 0), z[c]);
        if (o.residual.at) EACH z[c] += load(OF(o.residual), n);
        if (o.gate.at) EACH z[c] = only(~(load(OF(o.gate), n) <= 0), z[c]);
        if (o.total.at) {
            prefetch(row_of(o.total, i + ROWS_AHEAD) + column, v * LANES);
            EACH store(OF(o.total), n, load(OF(o.total), n) + z[c]);
        }
        prefetch(row_of(o.rows, i + ROWS_AHEAD) + column, v * LANES);
        EACH store(OF(o.rows), n, z[c]);
    }
    return DONE;
}

static int finish(Output o, Int first, Int count, Rows from) {
#define FINISH(v, n) finish_columns(o, first, count, from, c, v, n)
    int error = DONE;
    BY_COLUMNS(o.width, FINISH);
    return error;
}

/* The outputs of `count` rows, whose inputs are in `in`. `out` is room to work in. */
static int compute(const Job *j, Int first, Int count, Rows in, Rows out) {
    const int multiplies = j->s.blocks > 0;
    for (Int c = 0; multiplies && c < j->out; c += PANEL) {
        Int width = least(PANEL, j->out - c);
        Product p = {in.at, j->weights + c * j->in, out.at + c, in.stride, 1, padded(width), out.stride, j->in, 0};
        product(p, count, width);
    }
    int error = DONE;
    Term **addend = j->term + j->s.inputs + j->s.others;
    for (const Output *o = j->output; o < j->output + j->s.outputs; out.at += o++->width) {
        for (Int i = 0; i < o->addends; i++) error |= gather(*addend++, first, count, out, multiplies || i);
        error |= finish(*o, first, count, out);
    }
    return error;
}

/* A share is every `shares`th run of rows. It adds to an `outer` of its own. */
static void sweep_share(void *job, Int share) {
    Job *j = job;
    /* One more vector, so that rows whose width is a power of two do not share cache sets. */
    Int a = padded(j->in) + LANES, b = padded(j->other) + LANES, c = padded(j->out) + LANES;
    Int tile = least(a + b + c > 512 ? TILE : 2 * TILE, j->s.rows);
    float *room = floats(tile * (a + b + c));
    int error = room ? DONE : NO_MEMORY;
    Rows in = {room, a}, other = {room + tile * a, b}, out = {room + tile * (a + b), c};
    float *outer = j->outers + share * j->other * padded(j->in);
    for (Int i = 0; room && i < tile; i++) AT(row_of(in, i) + j->in / LANES * LANES) = (Vec){0};
    for (Int run = share * j->run; run < j->s.rows && !error; run += j->shares * j->run)
        for (Int first = run, end = least(run + j->run, j->s.rows); first < end; first += tile) {
            Int rows = least(tile, end - first);
            error |= side_by_side(j->term, j->s.inputs, first, rows, in);
            error |= side_by_side(j->term + j->s.inputs, j->s.others, first, rows, other);
            error |= compute(j, first, rows, in, out);
            for (Int k = 0; j->other && k < j->in; k += PANEL) {
                Int width = least(PANEL, j->in - k), add = first > share * j->run;
                Product p = {other.at, in.at + k, outer + k * j->other, 1, b, a, padded(width), rows, add};
                product(p, j->other, width);
            }
        }
    free(room);
    fail(&j->error, error);
}

/* W is kept in panels of PANEL columns, each of which a product reads from start to end. */
static void pack_panel(void *job, Int panel) {
    const Job *j = job;
    Int first = panel * PANEL, width = least(PANEL, j->out - first), stride = padded(width);
    float *to = j->weights + first * j->in;
    for (Int k = 0; k < j->in; k++) AT(to + (k + 1) * stride - LANES) = (Vec){0};
    for (const Block *w = j->block; w < j->block + j->s.blocks; w++) {
        Int from = first > w->column ? first : w->column, skipped = from - w->column;
        Int count = least(first + width, w->column + w->columns) - from;
        Rows part = {to + w->row * stride + from - first, stride};
        for (Int k = 0; count > 0 && !w->transposed && k < w->rows; k++) {
            const float *x = row_of(w->stored, k) + skipped;
            ALONG(count, store(row_of(part, k) + c, n, load(x + c, n)));
        }
        for (Int k = 0; w->transposed && k < w->rows; k += 4)
            for (Int c = 0; c < count; c += 4) {
                Rows square = {row_of(w->stored, skipped + c) + k, w->stored.stride};
                transpose(square, least(4, count - c), least(4, w->rows - k), (Rows){row_of(part, k) + c, stride});
            }
    }
}

/* The shares' parts of `outer` are added in a fixed order, so that a seed decides a run. */
static void total_panel(void *job, Int panel) {
    const Job *j = job;
    Int first = panel * PANEL, width = least(PANEL, j->in - first), size = j->other * padded(j->in);
    for (Int k = 0; k < j->other; k++) {
        const float *x = j->outers + first * j->other + k * padded(width);
        ALONG(width, Vec sum = {0}; for (Int s = 0; s < j->shares; s++) sum += AT(x + s * size + c);
              store(j->s.outer + k * j->in + first + c, n, sum));
    }
}

int sweep(Sweep *s) {
    Job j = {.s = *s, .block = (Block *)(s + 1)};
    j.output = (Output *)(j.block + s->blocks);
    Int terms = s->inputs + s->others, work = 0;
    for (Int i = 0; i < s->outputs; i++) terms += j.output[i].addends, j.out += j.output[i].width;
    Term *term[terms + 1], *t = (Term *)(j.output + s->outputs);
    j.term = term;
    for (Int i = 0; i < terms; i++, t = (Term *)(t->table + t->tables)) {
        term[i] = t;
        work += 16 * t->width * (s->rows + t->head.entries + t->tail.entries);
        if (i < s->inputs) j.in += t->width;
        else if (i < s->inputs + s->others) j.other += t->width;
    }
    work += s->rows * j.in * (j.out + j.other);
    Team team = work < 1 << 20 ? (Team){0, 1} : s->team;
    j.run = TILE << least(s->rows / (16 * TILE * team.size), 3);
    /* The shares of a thread. Each costs an `outer`, which few rows or a large one do not repay. */
    Int each = j.other && j.run == TILE ? 1 : j.other * j.in > 128 * 128 ? 2 : 8;
    j.shares = least((s->rows + j.run - 1) / j.run, team.size == 1 ? 1 : each * team.size);
    j.weights = floats(s->blocks ? j.in * padded(j.out) : 0);
    j.outers = floats(j.shares * j.other * padded(j.in));
    if (!j.weights || !j.outers) j.error = NO_MEMORY;
    for (Int i = 0; i < terms && !j.error; i++)
        if ((j.tailed = t = term[i])->pieces) {
            if ((t->piece_sums = floats(t->pieces * t->width))) share_out(team, reduce_piece, &j, t->pieces);
            else j.error = NO_MEMORY;
        }
    if (!j.error && s->blocks) share_out(team, pack_panel, &j, (j.out + PANEL - 1) / PANEL);
    if (!j.error) share_out(team, sweep_share, &j, j.shares);
    if (!j.error && j.other) share_out(team, total_panel, &j, (j.in + PANEL - 1) / PANEL);
    for (Int i = 0; i < terms; i++) free(term[i]->piece_sums);
    free(j.weights), free(j.outers);
    return j.error;
}
