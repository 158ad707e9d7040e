/* A whole layer, forward or backward, from its plan. Both ways it is the same pass:
 *
 *              reads                       multiplies by    and writes
 *   forward    x, through contractions     each weight      y, through expansions
 *   backward   y's gradient, the reverse   its transpose    x's gradient, the reverse
 *
 * A tile gathers its pools, multiplies them in the cache, and leaves each result in its view's table.
 * A later tile adds those up for its rows. Backward also adds `pool.T @ gradient` for each weight,
 * and then overwrites the pools that forward kept with their gradients. layer.py fills in the structs. */

#include "plan.h"

enum { SUM, MEAN, MAX }; /* With times there is no MAX. */

typedef struct {
    Int ins, outs, pool;
    const float *x, *grad_y; /* Either may be missing, and then counts as 0. */
    float *y, *grad_x;       /* One that is missing is not computed. */
    Bits *passes;            /* Optional: y goes through ReLU, and this says where it passed. */
    Int adds_x;              /* Whether x is then added to y. */
} States;

typedef struct {
    const float *values;
    float *gradient; /* Optional. */
    Int size, stride;
} Weight;

typedef struct { Int weight, offset; } Block; /* Where an operator lies. A gap has the weight -1. */

typedef struct {
    Team team;
    const Plan *plan;
    const States *states;
    const Weight *weights;
    Int weight_count;
    const Block *blocks; /* For each cell. */
    Int is_backward, keeps_pools;
    float *pools;   /* What backward needs of forward, */
    Int pools_size; /* and its floats, which `measure_pools` finds. */
} Pass;

/* A type's states, as this pass meets them. */
typedef struct {
    const float *from;
    float *to;
    Int from_width, to_width;
    Int first_line, lines;
} Flow;

/* Messages to a type's rows. The gradient of `maxima` goes only to the rows that equal them. */
typedef struct { const Index *slot_of; const float *table, *maxima; } Line;
typedef struct { float *pools, *results, *pieces; } Tables; /* Of a view. */

typedef struct {
    float *packed;
    float *sums;     /* Its gradient, apart for each share from `first_share` on. */
    Int first_share; /* 1 if share 0 adds straight to the weight's gradient. */
} Matrix;

typedef struct {
    Pass pass;
    Plan plan;
    Flow *flow;
    Line *line;
    Tables *tables;
    Matrix *matrix;
    float *room; /* For the tables and matrices that last for this pass alone. */
    Int room_size;
    char *is_summed; /* For each share and operator: whether its sum was begun. */
    Int shares, widest, stage, view, error;
} Job;

enum { SHARE_STEPS = 256, SHARE_OPERATORS = 4 };

/* How many rows ahead to prefetch those that lie anywhere: narrow rows go by faster. */
INLINE Int rows_ahead(Int width) { return greatest(16, 1024 / greatest(16, width)); }

INLINE int is_read(const Job *j, View v) {
    return (j->pass.is_backward ? v.expansion : v.contraction) >= 0 && j->flow[v.type].from;
}

INLINE int is_written(const Job *j, View v) {
    return (j->pass.is_backward ? v.contraction : v.expansion) >= 0 && j->flow[v.type].to;
}

/* Rows to read, and where a ReLU passed if they are its gradient. */
typedef struct { const float *at; const Bits *passes; Int width, pool; } Source;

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

static void pool_piece(void *job, Int number) {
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

static void scan(Job *j) {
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

static void finish(const Job *j, Int type, const Index *rows, Int count, Int last, Rows products) {
#define FINISH(v, n) finish_columns(j, type, rows, count, last, products, c, v, n)
    int error = DONE;
    BY_COLUMNS(j->flow[type].to_width, FINISH);
}

/* One more vector, so that rows whose width is a power of two do not share the cache's sets. */
INLINE Rows scratch_rows(float **scratch, Int count, Int width) {
    const Rows rows = {*scratch, padded(width) + LANES};
    *scratch += count * rows.stride;
    return rows;
}

/* A type's own rows at a tile's keys: where they lie, if they can be read there. */
static Rows own_rows(const Job *j, Source x, Member m, Int count, float **scratch) {
    const Keying *k = j->plan.keying + m.view;
    const Index *rows = k->row_of + m.slot;
    int is_run = !x.passes && x.width % LANES == 0;
    for (Int i = 1; i < count; i++) is_run &= rows[i] == rows[0] + i;
    if (is_run) return (Rows){(float *)x.at + rows[0] * x.width, x.width};
    const Rows copy = scratch_rows(scratch, count, x.width);
    pool_bags(x, NULL, rows, k->slots - m.slot - 1, count, copy);
    return copy;
}

INLINE Rows table_rows(float *table, Member m, Int width) { return (Rows){table + m.slot * padded(width), padded(width)}; }

static Rows read_view(const Job *j, Member m, Int count, float **scratch) {
    const Keying *k = j->plan.keying + m.view;
    const Source x = source_of(j, k->view.type);
    if (k->row_of) return own_rows(j, x, m, count, scratch);
    float *kept = j->pass.is_backward ? NULL : j->tables[m.view].pools;
    const Rows rows = kept ? table_rows(kept, m, x.width) : scratch_rows(scratch, count, x.width);
    if (k->view.kind == POOLED) pool(j, m, count, rows);
    return rows;
}

INLINE Int operator_between(const Job *j, const Tile *t, View contraction, View expansion) {
    return j->plan.operator_at[t->first_cell + contraction.contraction * t->expansions + expansion.expansion];
}

/* Adds `pools.T @ gradient` for each operator from the tile's view `m`. */
static void add_outers(const Job *j, const Tile *t, Member m, const Rows *read, Int share, float *scratch, Ahead *ahead) {
    const Keying *k = j->plan.keying + m.view;
    const States s = j->pass.states[k->view.type];
    Rows pools = {0};
    for (Int i = 0; s.x && i < t->members; i++) {
        const View target = j->plan.keying[t->member[i].view].view;
        const Int number = read[i].at ? operator_between(j, t, k->view, target) : -1;
        const Block block = number < 0 ? (Block){-1, 0} : j->pass.blocks[j->plan.operator[number].cell];
        if (block.weight < 0 || !j->pass.weights[block.weight].gradient) continue;
        if (!pools.at)
            pools = k->row_of ? own_rows(j, (Source){s.x, NULL, s.ins, SUM}, m, t->keys, &scratch)
                              : table_rows(j->tables[m.view].pools, m, s.ins);
        char *is_begun = j->is_summed + share * j->plan.operators + number;
        const Weight weight = j->pass.weights[block.weight];
        const Int out = j->pass.states[target.type].outs, copy = share - j->matrix[number].first_share;
        const Rows sum = copy < 0 ? (Rows){weight.gradient + block.offset, weight.stride}
                                  : (Rows){j->matrix[number].sums + copy * s.ins * padded(out), padded(out)};
        for (Int c = 0; c < out; c += PANEL) {
            const Product p = {.a = pools.at, .a_row = 1, .a_step = pools.stride, .depth = t->keys,
                               .b = read[i].at + c, .b_row = read[i].stride,
                               .c = sum.at + c, .c_row = sum.stride, .add = *is_begun};
            fetching_product(p, s.ins, least(PANEL, out - c), ahead);
        }
        *is_begun = 1;
    }
}

/* All rows of a bag share the gradient of its mean, and those that tie share that of its maximum. */
static void divide_gradients(const Job *j, Member m, Int count, Rows to) {
    const Keying *k = j->plan.keying + m.view;
    const States s = j->pass.states[k->view.type];
    for (Int i = 0; s.pool != SUM && i < count; i++) {
        const Int first = k->starts[m.slot + i], end = k->starts[m.slot + i + 1];
        const float *maxima = row_of(table_rows(j->tables[m.view].pools, m, s.ins), i), share = 1.0f / (end - first);
        if (s.pool == MEAN) ALONG(padded(s.ins), AT(row_of(to, i) + c) *= share);
        else ALONG(s.ins,
            Mask ties = {0};
            for (Int e = first; e < end; e++) ties -= load(s.x + k->bags[e] * s.ins + c, n) == AT(maxima + c);
            AT(row_of(to, i) + c) /= __builtin_convertvector(ties, Vec));
    }
}

static void write_view(const Job *j, const Tile *t, Member m, const Rows *read, float *scratch, Ahead *ahead) {
    const Keying *k = j->plan.keying + m.view;
    const Int width = j->flow[k->view.type].to_width;
    const int is_direct = k->view.kind == DIRECT, is_backward = j->pass.is_backward;
    const Rows to = is_direct ? scratch_rows(&scratch, t->keys, width) : table_rows(j->tables[m.view].results, m, width);
    int is_begun = 0;
    for (Int i = 0; i < t->members; i++) {
        if (!read[i].at) continue;
        const View other = j->plan.keying[t->member[i].view].view;
        const Int number = is_backward ? operator_between(j, t, k->view, other) : operator_between(j, t, other, k->view);
        const Int depth = j->flow[other.type].from_width;
        if (!j->matrix[number].packed) continue;
        for (Int c = 0; c < width; c += PANEL) {
            const Int columns = least(PANEL, width - c);
            const Product p = {.a = read[i].at, .a_row = read[i].stride, .a_step = 1, .depth = depth,
                               .b = j->matrix[number].packed + c * depth, .b_row = padded(columns),
                               .c = to.at + c, .c_row = to.stride, .add = is_begun};
            fetching_product(p, t->keys, columns, ahead);
        }
        is_begun = 1;
    }
    if (!is_begun) memset(to.at, 0, t->keys * to.stride * sizeof(float));
    if (is_direct) finish(j, k->view.type, k->row_of + m.slot, t->keys, k->slots - m.slot - 1, to);
    else if (is_backward && k->view.kind == POOLED) divide_gradients(j, m, t->keys, to);
}

/* The rows from `first` to `end` of a table, if they are not far more than the `count` that are used. */
static void fetch_later(Ahead *ahead, const float *table, Int first, Int end, Int count, Int width) {
    if (!table || ahead->spans == sizeof ahead->span / sizeof(Span) || end <= first || end - first > 2 * count) return;
    ahead->span[ahead->spans++] = (Span){table + first * width, table + end * width};
    ahead->step += (end - first) * width;
}

/* What a tile will read and write in runs, spread over the products of a tile like it. */
static void look_ahead(const Job *j, const Tile *t, Ahead *ahead) {
    Int blocks = 0, reads = 0;
    for (const Member *m = t->member; m < t->member + t->members; m++) {
        const Keying *k = j->plan.keying + m->view;
        const Flow f = j->flow[k->view.type];
        const States s = j->pass.states[k->view.type];
        const Int end = m->slot + t->keys, is_backward = j->pass.is_backward;
        reads += is_read(j, k->view);
        if (is_written(j, k->view)) blocks += (t->keys + is_backward * f.to_width) * (f.to_width + PANEL - 1) / (6 * PANEL);
        if (k->row_of) {
            const Int first = k->row_of[m->slot], last = k->row_of[end - 1];
            if (is_read(j, k->view)) fetch_later(ahead, f.from, first, last + 1, t->keys, f.from_width);
            if (is_backward && k->view.contraction >= 0) fetch_later(ahead, s.x, first, last + 1, t->keys, s.ins);
            if (is_written(j, k->view)) fetch_later(ahead, f.to, first, last + 1, t->keys, f.to_width);
            continue;
        }
        fetch_later(ahead, j->tables[m->view].pools, m->slot, end, t->keys, padded(s.ins));
        if (!is_backward) fetch_later(ahead, j->tables[m->view].results, m->slot, end, t->keys, padded(s.outs));
        if (k->view.kind != POOLED || !is_read(j, k->view)) continue;
        const Int first = k->starts[m->slot], last = k->starts[end] - 1;
        fetch_later(ahead, f.from, k->bags[first], k->bags[last] + 1, least(last + 1 - first, 512), f.from_width);
    }
    ahead->step = (ahead->step / (blocks * reads + 1) / 64 + 1) * 64;
}

static void run_tile(const Job *j, const Tile *t, const Tile *next, Int share, float *scratch) {
    Ahead ahead = {0};
    if (next) look_ahead(j, next, &ahead);
    Rows read[t->members + 1];
    for (Int i = 0; i < t->members; i++) {
        const int is_wanted = is_read(j, j->plan.keying[t->member[i].view].view);
        read[i] = is_wanted ? read_view(j, t->member[i], t->keys, &scratch) : (Rows){0};
    }
    for (Int i = 0; i < t->members; i++) {
        const View view = j->plan.keying[t->member[i].view].view;
        if (j->pass.is_backward && view.contraction >= 0) add_outers(j, t, t->member[i], read, share, scratch, &ahead);
        if (is_written(j, view)) write_view(j, t, t->member[i], read, scratch, &ahead);
    }
}

/* A share takes whole parts through all stages or, if there is one part, runs of one stage's tiles. */
static void run_share(void *job, Int share) {
    Job *j = job;
    const Plan *plan = &j->plan;
    float *scratch = floats(plan->largest_tile * (j->widest + LANES));
    Int first = plan->turn_starts[j->stage], end = plan->turn_starts[j->stage + 1];
    const Int run = greatest(1, least(32, (end - first) / (4 * j->shares)));
    fail(&j->error, scratch ? DONE : NO_MEMORY);
    for (Int i = share; scratch && (plan->parts > 1 ? i < plan->parts : first + i * run < end); i += j->shares) {
        const Int from = plan->parts > 1 ? plan->turn_starts[i * STAGES] : first + i * run;
        const Int to = plan->parts > 1 ? plan->turn_starts[(i + 1) * STAGES] : least(from + run, end);
        for (const Tile *t = plan->tile + from, *last = plan->tile + to - 1; t <= last; t++)
            run_tile(j, t, t < last ? t + 1 : NULL, share, scratch);
    }
    free(scratch);
}

/* A weight, or its transpose, in panels of PANEL columns, each of which a product reads end to end. */
static void pack(const Job *j, Int number) {
    const Operator o = j->plan.operator[number];
    const Block block = j->pass.blocks[o.cell];
    const Int in = j->pass.states[o.source].ins, out = j->pass.states[o.target].outs;
    const Int depth = j->pass.is_backward ? out : in, width = j->pass.is_backward ? in : out;
    const Rows weight = {(float *)j->pass.weights[block.weight].values + block.offset, j->pass.weights[block.weight].stride};
    for (Int first = 0; first < width; first += PANEL) {
        const Int columns = least(PANEL, width - first);
        const Rows to = {j->matrix[number].packed + first * depth, padded(columns)};
        if (!j->pass.is_backward) {
            for (Int k = 0; k < depth; k++) ALONG(columns, AT(row_of(to, k) + c) = load(row_of(weight, k) + first + c, n));
            continue;
        }
        if (columns % LANES) memset(to.at, 0, depth * to.stride * sizeof(float));
        for (Int c = 0; c < columns; c += 4)
            for (Int k = 0; k < depth; k += 4) {
                const Rows square = {row_of(weight, first + c) + k, weight.stride};
                transpose(square, least(4, columns - c), least(4, depth - k), (Rows){row_of(to, k) + c, to.stride});
            }
    }
}

static void pack_share(void *job, Int share) {
    const Job *j = job;
    for (Int i = share * SHARE_OPERATORS; i < least((share + 1) * SHARE_OPERATORS, j->plan.operators); i++)
        if (j->matrix[i].packed) pack(j, i);
}

/* The shares' sums are added in a fixed order, so that a seed decides a run. */
static void total_share(void *job, Int share) {
    const Job *j = job;
    for (Int i = share * SHARE_OPERATORS; i < least((share + 1) * SHARE_OPERATORS, j->plan.operators); i++)
        for (Int s = j->matrix[i].first_share; s < j->shares; s++) {
            if (!j->is_summed[s * j->plan.operators + i]) continue;
            const Operator o = j->plan.operator[i];
            const Block block = j->pass.blocks[o.cell];
            const Weight weight = j->pass.weights[block.weight];
            const Int in = j->pass.states[o.source].ins, out = j->pass.states[o.target].outs;
            for (Int k = 0; k < in; k++) {
                const float *sum = j->matrix[i].sums + ((s - j->matrix[i].first_share) * in + k) * padded(out);
                float *total = weight.gradient + block.offset + k * weight.stride;
                ALONG(out, store(total + c, n, load(total + c, n) + AT(sum + c)));
            }
        }
}

/* `size` more floats of `memory`, which has no address while it is being measured. */
static float *allotted(float *memory, Int *used, Int size) {
    float *at = memory ? memory + *used : NULL;
    *used += (size + 15) / 16 * 16;
    return at;
}

static Int pools_size(const Pass *p, const Keying *k) {
    const int is_kept = k->view.kind == RUNNING || (k->view.kind == POOLED && p->keeps_pools);
    return k->view.contraction >= 0 && is_kept ? k->slots * padded(p->states[k->view.type].ins) : 0;
}

int measure_pools(Pass *p) {
    p->pools_size = 0;
    for (Int i = 0; i < p->plan->views; i++) allotted(NULL, &p->pools_size, pools_size(p, p->plan->keying + i));
    return DONE;
}

static void lay_out_views(Job *j) {
    const Pass *p = &j->pass;
    Int pooled = 0;
    for (Int type = 0; type < j->plan.types; type++) j->flow[type].lines = 0;
    for (Int i = 0; i < j->plan.views; i++) {
        const Keying *k = j->plan.keying + i;
        const Flow f = j->flow[k->view.type];
        Tables *t = j->tables + i;
        if (pools_size(p, k)) t->pools = allotted(p->pools, &pooled, pools_size(p, k));
        if (is_read(j, k->view)) t->pieces = allotted(j->room, &j->room_size, k->pieces * padded(f.from_width));
        if (!is_written(j, k->view) || k->view.kind == DIRECT) continue;
        const int overwrites = p->is_backward && k->view.kind != REPEATED && p->states[k->view.type].pool != MAX;
        t->results = overwrites ? t->pools : allotted(j->room, &j->room_size, k->slots * padded(f.to_width));
        j->flow[k->view.type].lines += k->lines;
    }
    for (Int type = 0, lines = 0; type < j->plan.types; type++)
        j->flow[type].first_line = lines, lines += j->flow[type].lines, j->flow[type].lines = 0;
    for (Int i = 0; i < j->plan.views; i++) {
        const Keying *k = j->plan.keying + i;
        Flow *f = j->flow + k->view.type;
        const float *maxima = p->is_backward && p->states[k->view.type].pool == MAX ? j->tables[i].pools : NULL;
        for (Int l = 0; is_written(j, k->view) && l < k->lines; l++)
            j->line[f->first_line + f->lines++] = (Line){k->slot_of + l * k->rows, j->tables[i].results, maxima};
    }
}

static Int shares_of(const Job *j, Int stage) {
    return j->plan.parts > 1 ? j->shares : least(j->shares, j->plan.turn_starts[stage + 1] - j->plan.turn_starts[stage]);
}

static void lay_out_operators(Job *j) {
    const Pass *p = &j->pass;
    for (Int i = 0; i < j->plan.operators; i++) {
        const Operator o = j->plan.operator[i];
        const Int weight = p->blocks[o.cell].weight, in = p->states[o.source].ins, out = p->states[o.target].outs;
        const Flow from = j->flow[p->is_backward ? o.target : o.source], to = j->flow[p->is_backward ? o.source : o.target];
        if (weight < 0 || !from.from) continue;
        if (to.to) j->matrix[i].packed = allotted(j->room, &j->room_size, from.from_width * padded(to.to_width));
        if (!p->weights[weight].gradient) continue;
        const Int copies = shares_of(j, o.stage) - (j->matrix[i].first_share = out % LANES == 0);
        j->matrix[i].sums = allotted(j->room, &j->room_size, copies * in * padded(out));
    }
}

static void end_job(Job *j) {
    free(j->flow), free(j->line), free(j->tables), free(j->matrix), free(j->is_summed), free(j->room);
}

static Job start_job(const Pass *pass) {
    Job j = {.pass = *pass, .plan = *pass->plan, .widest = LANES};
    Int lines = 0;
    for (Int i = 0; i < j.plan.views; i++) lines += j.plan.keying[i].lines;
    for (Int i = 0; i < j.plan.types; i++) j.widest = greatest(j.widest, padded(greatest(pass->states[i].ins, pass->states[i].outs)));
    if ((j.plan.products * j.widest + 16 * j.plan.entries) * j.widest < 1 << 20) j.pass.team.size = 1;
    /* More shares even out the threads' loads, but backward each has the gradients to add up. */
    const Int threads = j.pass.team.size, each = j.plan.products / (threads * 512 * (j.plan.operators + 1));
    j.shares = threads == 1 ? 1 : threads * (pass->is_backward ? greatest(1, least(2, each)) : 8);
    if (j.plan.parts > 1) j.shares = least(j.shares, j.plan.parts);
    j.flow = calloc(j.plan.types, sizeof(Flow)), j.line = calloc(lines + 1, sizeof(Line));
    j.tables = calloc(j.plan.views + 1, sizeof(Tables)), j.matrix = calloc(j.plan.operators + 1, sizeof(Matrix));
    j.is_summed = calloc(j.shares, j.plan.operators + 1);
    if (!j.flow || !j.line || !j.tables || !j.matrix || !j.is_summed) return j.error = NO_MEMORY, j;
    for (Int i = 0; i < j.plan.types; i++) {
        const States s = pass->states[i];
        j.flow[i] = pass->is_backward ? (Flow){s.grad_y, s.grad_x, s.outs, s.ins, 0, 0} : (Flow){s.x, s.y, s.ins, s.outs, 0, 0};
    }
    lay_out_views(&j), lay_out_operators(&j); /* Once to measure the room, and once in it. */
    if (!(j.room = floats(j.room_size))) return j.error = NO_MEMORY, j;
    j.room_size = 0, lay_out_views(&j), lay_out_operators(&j);
    return j;
}

static void clear_gradient(void *job, Int number) {
    const Weight weight = ((Job *)job)->pass.weights[number];
    if (weight.gradient) memset(weight.gradient, 0, weight.size * sizeof(float));
}

int run_pass(Pass *pass) {
    Job j = start_job(pass);
    const Team team = j.pass.team;
    const Int operator_shares = (j.plan.operators + SHARE_OPERATORS - 1) / SHARE_OPERATORS;
    if (!j.error) {
        if (pass->is_backward) share_out(team, clear_gradient, &j, pass->weight_count);
        share_out(team, pack_share, &j, operator_shares);
        share_out(team, pool_piece, &j, j.plan.pieces);
    }
    for (; j.stage < (j.plan.parts > 1 ? 1 : STAGES) && !j.error; j.stage++) {
        if (j.stage == (pass->is_backward ? ROWS : GRAPHS)) scan(&j);
        share_out(team, run_share, &j, shares_of(&j, j.stage));
    }
    if (!j.error && pass->is_backward) share_out(team, total_share, &j, operator_shares);
    end_job(&j);
    return j.error;
}
