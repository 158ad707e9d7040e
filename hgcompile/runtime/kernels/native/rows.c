/* Where a layer meets the rows of its types: it pools them into tiles, and spreads messages onto them. */

#include "layer.h"

enum { SHARE_STEPS = 256 };

/* How many rows ahead to prefetch those that lie anywhere: narrow rows go by faster. */
INLINE Int rows_ahead(Int width) { return greatest(16, 1024 / greatest(16, width)); }

INLINE Source source_of(const Job *j, Int type) {
    const Flow f = j->flow[type];
    const States s = j->pass.states[type];
    return j->pass.is_backward ? (Source){f.from, s.passes, f.from_width, SUM} : (Source){f.from, NULL, f.from_width, s.pool};
}

#define EACH UNROLLED (int c = 0; c < v; c++)

INLINE Vec joined(Vec a, Vec b, int is_max) {
    if (is_max) return greater(a, b);
    return a + b;
}

/* `v` vectors, or `n` floats of one, of the pools of `count` bags. With no `starts`, each has one row. */
INLINE int pool_columns(Source x, const Index *starts, const Index *bags, Int last, Int count, Rows to,
                        Int column, int v, Int n, int is_masked, int is_max) {
    const Int vectors = padded(x.width) / LANES, ahead = rows_ahead(x.width);
    for (Int i = 0; i < count; i++) {
        const Int first = starts ? starts[i] : i, end = starts ? starts[i + 1] : i + 1;
        Vec sum[4];
        EACH sum[c] = (Vec){0} - (is_max ? __builtin_inff() : 0);
        for (Int k = first; k < end; k++) {
            const Int row = bags[k];
            prefetch(x.at + bags[least(k + ahead, last)] * x.width + column, v * LANES);
            EACH {
                Vec z = load(x.at + row * x.width + column + c * LANES, n);
                if (is_masked) z = only(unpacked(x.passes[row * vectors + column / LANES + c]), z);
                sum[c] = joined(sum[c], z, is_max);
            }
        }
        const float scale = x.pool == MEAN ? 1.0f / (end - first) : 1;
        EACH AT(row_of(to, i) + column + c * LANES) = scale * sum[c];
    }
    return DONE;
}

static void pool_bags(Source x, const Index *starts, const Index *bags, Int last, Int count, Rows to) {
#define POOL(v, n, is_masked, is_max) pool_columns(x, starts, bags, last, count, to, c, v, n, is_masked, is_max)
#define POOL_ANY(v, n) (x.passes ? POOL(v, n, 1, 0) : x.pool == MAX ? POOL(v, n, 0, 1) : POOL(v, n, 0, 0))
    int error = DONE;
    BY_COLUMNS(x.width, POOL_ANY);
}

void pool_piece(void *job, Int number) {
    const Job *j = job;
    const Piece piece = j->plan.piece[number];
    const Keying *k = j->plan.keying + piece.view;
    if (!is_read(j, k->view)) return;
    Source x = source_of(j, k->view.type);
    x.pool = x.pool == MAX ? MAX : SUM;
    const Rows to = {j->tables[piece.view].pieces + (number - k->first_piece) * padded(x.width), 0};
    pool_bags(x, (Index[]){piece.first, piece.end}, k->bags, piece.end - 1, 1, to);
}

static void pool(const Job *j, Member m, Int count, Rows to) {
    const Keying *k = j->plan.keying + m.view;
    const Source x = source_of(j, k->view.type);
    const Index *starts = k->starts + m.slot;
    for (Int i = 0, hub; i < count; i = hub + 1) {
        for (hub = k->pieces ? i : count; hub < count && starts[hub + 1] - starts[hub] <= k->longest;) hub++;
        pool_bags(x, starts + i, k->bags, k->starts[k->slots] - 1, hub - i, (Rows){row_of(to, i), to.stride});
        if (hub == count) break;
        const Piece *piece = j->plan.piece + k->first_piece;
        Int first = 0, size = starts[hub + 1] - starts[hub];
        for (Int above = k->pieces, middle; first < above;)
            if (piece[middle = (first + above) / 2].first < starts[hub]) first = middle + 1;
            else above = middle;
        for (Int c = 0, width = padded(x.width); c < width; c += LANES) {
            const float *z = j->tables[m.view].pieces + first * width + c;
            Vec sum = AT(z);
            for (Int s = 1; s * k->longest < size; s++) sum = joined(sum, AT(z + s * width), x.pool == MAX);
            AT(row_of(to, hub) + c) = sum / (x.pool == MEAN ? (float)size : 1);
        }
    }
}

/* Forward, each slot of a chain gets the pool of all rows up to it. Backward, it gets the gradient
 * of the rows in its bag, which is that of all slots from it on. Sums run in float64. */
static void scan_chain(const Job *j, Int first, Int end, double *restrict sum) {
    const Keying k = j->plan.keying[j->view];
    const States s = j->pass.states[k.view.type];
    const Rows table = {j->pass.is_backward ? j->tables[j->view].results : j->tables[j->view].pools, padded(s.ins)};
    const Int ahead = rows_ahead(s.ins);
    const int is_mean = s.pool == MEAN && k.view.kind == RUNNING;
#define SLOT(step) row_of(table, k.steps[step] < 0 ? ~k.steps[step] : k.steps[step])
    for (Int c = 0; c < s.ins; c++) sum[c] = 0;
    for (Int i = 0; i < end - first; i++) {
        const Int step = j->pass.is_backward ? end - 1 - i : first + i;
        const double share = is_mean ? 1.0 / (k.starts[step + 1] - k.starts[first]) : 1;
        float *restrict y = SLOT(step);
        prefetch(SLOT(least(first + i + ahead, k.slots - 1)), s.ins);
        if (j->pass.is_backward) {
            for (Int c = 0; c < s.ins; c++) y[c] = sum[c] += y[c] * share;
            continue;
        }
        for (Int e = k.starts[step]; e < k.starts[step + 1]; e++) {
            prefetch(s.x + k.bags[least(e + ahead, k.starts[k.slots] - 1)] * s.ins, s.ins);
            for (Int c = 0; c < s.ins; c++) sum[c] += s.x[k.bags[e] * s.ins + c];
        }
        for (Int c = 0; c < s.ins; c++) y[c] = sum[c] * share;
    }
}

/* A share takes the chains that begin among its steps. */
static void scan_share(void *job, Int share) {
    Job *j = job;
    const Keying *k = j->plan.keying + j->view;
    double *sum = malloc(j->widest * sizeof(double));
    fail(&j->error, sum ? DONE : NO_MEMORY);
    for (Int first = share * SHARE_STEPS; sum && first < least((share + 1) * SHARE_STEPS, k->slots); first++)
        if (k->steps[first] < 0) {
            Int end = first + 1;
            while (end < k->slots && k->steps[end] >= 0) end++;
            scan_chain(j, first, end, sum);
        }
    free(sum);
}

void scan(Job *j) {
    for (j->view = 0; j->view < j->plan.views; j->view++) {
        const Keying *k = j->plan.keying + j->view;
        if (j->pass.is_backward ? k->steps && is_written(j, k->view) : k->view.kind == RUNNING && is_read(j, k->view))
            share_out(j->pass.team, scan_share, j, (k->slots + SHARE_STEPS - 1) / SHARE_STEPS);
    }
}

/* Each row is its products plus its messages, and is written once. */
INLINE int finish_columns(const Job *j, Int type, const Index *rows, Int count, Int last, Rows products,
                          Int column, int v, Int n) {
    const Flow f = j->flow[type];
    const States s = j->pass.states[type];
    const Line *line = j->line + f.first_line;
    const Int stride = padded(f.to_width), ahead = rows_ahead(f.to_width) / 2;
    Bits *passes = j->pass.is_backward ? NULL : s.passes;
    const float *added = s.adds_x ? f.from : NULL;
    for (Int i = 0; i < count; i++) {
        const Int row = rows[i], later = rows[least(i + ahead, last)];
        Vec z[4];
        EACH z[c] = AT(row_of(products, i) + column + c * LANES);
        for (Int l = 0; l < f.lines; l++) {
            const Int slot = line[l].slot_of[row];
            prefetch(line[l].table + line[l].slot_of[later] * stride + column, v * LANES);
            const Int at = slot * stride + column;
            if (slot < 0) continue;
            if (!line[l].maxima) EACH z[c] += AT(line[l].table + at + c * LANES);
            else EACH {
                const Vec x = load(s.x + row * s.ins + column + c * LANES, n);
                z[c] += only(x == AT(line[l].maxima + at + c * LANES), AT(line[l].table + at + c * LANES));
            }
        }
        if (passes) EACH {
            const Mask is_passed = ~(z[c] <= 0);
            passes[(row * stride + column) / LANES + c] = packed(is_passed), z[c] = only(is_passed, z[c]);
        }
        if (added) EACH z[c] += load(added + row * f.to_width + column + c * LANES, n);
        prefetch(f.to + later * f.to_width + column, v * LANES);
        EACH store(f.to + row * f.to_width + column + c * LANES, n, z[c]);
    }
    return DONE;
}

void finish(const Job *j, Int type, const Index *rows, Int count, Int last, Rows products) {
#define FINISH(v, n) finish_columns(j, type, rows, count, last, products, c, v, n)
    int error = DONE;
    BY_COLUMNS(j->flow[type].to_width, FINISH);
}

/* A type's own rows at a tile's keys: where they lie, if they can be read there. */
Rows own_rows(const Job *j, Source x, Member m, Int count, float **scratch) {
    const Keying *k = j->plan.keying + m.view;
    const Index *rows = k->row_of + m.slot;
    int is_run = !x.passes && x.width % LANES == 0;
    for (Int i = 1; i < count; i++) is_run &= rows[i] == rows[0] + i;
    if (is_run) return (Rows){(float *)x.at + rows[0] * x.width, x.width};
    const Rows copy = scratch_rows(scratch, count, x.width);
    pool_bags(x, NULL, rows, k->slots - m.slot - 1, count, copy);
    return copy;
}

Rows read_view(const Job *j, Member m, Int count, float **scratch) {
    const Keying *k = j->plan.keying + m.view;
    const Source x = source_of(j, k->view.type);
    if (k->row_of) return own_rows(j, x, m, count, scratch);
    float *kept = j->pass.is_backward ? NULL : j->tables[m.view].pools;
    const Rows rows = kept ? table_rows(kept, m, x.width) : scratch_rows(scratch, count, x.width);
    if (k->view.kind == POOLED) pool(j, m, count, rows);
    return rows;
}
