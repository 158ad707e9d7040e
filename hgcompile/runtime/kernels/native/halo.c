/* All of HALO's steps, y <- prox(keep y + rate (f + force)), and their gradient.
 *
 * A step passes once over each node type, from the smallest to the largest, a tile of nodes at a
 * time. A term `A y M` between two types is multiplied in the pass of the smaller: before its sum,
 * if that is the type that it reads, and after it if not. A node's own terms `D y M` are one
 * product, with a sum of matrices that nodes of equal degrees share.
 *
 * The gradient makes the same passes. With `z` the gradient of a step's `f + force`, it overwrites
 * each state by the `z` of the step that made it. */

#include "halo.h"

enum { LONGEST_SUM = 512 }; /* A running float32 sum of a million values can be 1% off. */
enum { ENTRIES_AHEAD = 32, ROWS_AHEAD = 8 };
enum { RUNS = 8 }; /* Of tiles, for each share. */

typedef struct {
    HaloSteps s;
    const HaloType *type;
    Int step, shares, widest, room_size;
    float *room;
    Int *taken_in; /* For each share, the last pass in which a thread took it. */
    Int pass;
} Job;

/* A share's tile of nodes, and its room to work in. */
typedef struct {
    const Job *job;
    const HaloType *type;
    Int share, first, rows;
    Rows y, total, z, spare;
    float *summed, *outer;    /* The own matrix of some nodes, and their part of its gradient. */
    const float *summed_for;  /* Their degrees. */
    Ahead ahead;
} Work;

INLINE Rows from_row(Rows rows, Int i) { return (Rows){row_of(rows, i), rows.stride}; }
INLINE Rows state_of(const HaloType *t, Int step) { return (Rows){t->states[step], t->width}; }
INLINE Int size_of(const HaloMatrix *m) { return m->rows * padded(m->columns); }
INLINE float *outer_of(const HaloMatrix *m, Int share) { return m->outers + share * size_of(m); }

INLINE int is_empty(const HaloBags *bags, const Work *w) {
    return bags->starts[w->first] == bags->starts[w->first + w->rows];
}

INLINE float lane_sum(Vec x) {
    typedef float Four __attribute__((vector_size(16)));
    union { Vec whole; Four parts[LANES / 4]; } u = {x};
    UNROLLED (int i = 1; i < LANES / 4; i++) u.parts[0] += u.parts[i];
    return (u.parts[0][0] + u.parts[0][2]) + (u.parts[0][1] + u.parts[0][3]);
}

/* `v` vectors, or `n` floats of one, of each bag's sum. */
INLINE void sum_columns(const Work *w, const HaloBags *bags, const float *weights, Rows table,
                        Rows to, int add, Int column, int v, Int n) {
    const int32_t *index = bags->index, *starts = bags->starts + w->first;
    const Int rows = w->rows, last = bags->rows - 1;
    float *y = to.at + column;
    table.at += column;
    for (Int i = 0, k = starts[0]; i < rows;) {
        const Int end = least(starts[i + 1], k + LONGEST_SUM);
        Vec sum[8];
        UNROLLED (int c = 0; c < v; c++) sum[c] = (Vec){0};
        const int onto = add || k > starts[i];
        for (; k < end; k++) {
            const float *x = row_of(table, index[k]);
            prefetch(row_of(table, index[least(k + ENTRIES_AHEAD, last)]), v * LANES);
            UNROLLED (int c = 0; c < v; c++) sum[c] += (weights ? weights[k] : 1) * load(x + c * LANES, n);
        }
        if (onto) UNROLLED (int c = 0; c < v; c++) sum[c] += AT(y + c * LANES);
        UNROLLED (int c = 0; c < v; c++) AT(y + c * LANES) = sum[c];
        if (end == starts[i + 1]) i++, y += to.stride;
    }
}

/* Writes the sum of each of the tile's bags to `to`, or adds it. Rows are weighted as the term's
 * target weighs them, which is their other end if the sum `is_back` at the term's source. */
static void sum_bags(const Work *w, const HaloLink *link, int is_back, Rows table, Rows to, int add) {
    const HaloBags *bags = is_back ? link->at_source : link->at_target;
    const float *weights = is_back ? bags->at_other.sorted : bags->at_own.sorted;
#define SUM(v, n) (weights ? sum_columns(w, bags, weights, table, to, add, c, v, n) \
                           : sum_columns(w, bags, NULL, table, to, add, c, v, n), c += (v) * LANES)
    for (Int c = 0, left; (left = table.stride - c) > 0;) {
        if (left >= 8 * LANES) SUM(8, LANES);
        else if (left >= 4 * LANES) SUM(4, LANES);
        else if (left >= 2 * LANES) SUM(2, LANES);
        else SUM(1, left);
    }
#undef SUM
}

/* `to = x @ packed`, or `to += x @ packed`. */
static void multiply(Work *w, Rows x, Int rows, const float *packed, Int depth, Int width, Rows to, int add) {
    for (Int c = 0; c < width; c += PANEL) {
        const Int columns = least(PANEL, width - c);
        Product p = {x.at, packed + c * depth, to.at + c, x.stride, 1, padded(columns), to.stride, depth, add};
        fetching_product(p, rows, columns, &w->ahead);
    }
}

/* `outer += x.T @ z`. The rows of `z` are padded. */
static void add_outer(Work *w, Rows x, Int x_width, Rows z, Int z_width, Int rows, float *outer) {
    for (Int c = 0; c < z_width; c += PANEL) {
        Product p = {x.at, z.at + c, outer + c, 1, x.stride, z.stride, padded(z_width), rows, 1};
        fetching_product(p, x_width, least(PANEL, z_width - c), &w->ahead);
    }
}

/* Copies rows into a tile, each times its scale if there are any. */
static void fetch(Rows from, Int rows, Int width, const float *scales, Int step, Rows to) {
    for (Int i = 0; i < rows; i++) {
        const float *x = row_of(from, i), scale = scales ? scales[i * step] : 1;
        float *y = row_of(to, i);
        ALONG(width, AT(y + c) = scale * load(x + c, n));
    }
}

/* The tile's rows of `link->products`, which are `x` times its matrix. */
static void leave_products(Work *w, const HaloLink *link, Rows x, Int width) {
    const Rows to = {link->products + w->first * width, width};
    const int is_whole = width == padded(width);
    multiply(w, x, w->rows, link->matrix->packed, w->type->width, width, is_whole ? to : w->spare, 0);
    for (Int i = 0; !is_whole && i < w->rows; i++)
        memcpy(row_of(to, i), row_of(w->spare, i), width * sizeof(float));
}

/* Gives each slot its part of the gradient of the matrix that was summed last. */
static void settle_outer(Work *w) {
    const HaloType *t = w->type;
    const Int size = t->width * padded(t->width);
    for (Int slot = 0; w->outer && w->summed_for && slot < t->nodes->slots; slot++) {
        float *to = outer_of(t->own + slot, w->share), degree = w->summed_for[slot];
        for (Int k = 0; degree && k < size; k += LANES) AT(to + k) += degree * AT(w->outer + k);
    }
}

static void sum_matrices(Work *w, const float *degrees) {
    const HaloType *t = w->type;
    const Int size = t->width * padded(t->width), slots = t->nodes->slots;
    if (w->summed_for && same_degrees(w->summed_for, degrees, slots)) return;
    settle_outer(w);
    if (w->outer) memset(w->outer, 0, size * sizeof(float));
    for (Int slot = 0; slot < slots; slot++) {
        const float *x = t->own[slot].packed, degree = degrees[slot];
        for (Int k = 0; k < size; k += LANES)
            AT(w->summed + k) = slot ? AT(w->summed + k) + degree * AT(x + k) : degree * AT(x + k);
    }
    w->summed_for = degrees;
}

/* `total = sum of D x M` over the slots: for `y` on the way forward, and for `z` on the way back. */
static void own_terms(Work *w, Rows x) {
    const HaloType *t = w->type;
    const Int width = t->width, slots = t->nodes->slots;
    const Int alike = least(t->nodes->alike - w->first, w->rows);
    const float *degrees = t->nodes->degrees + w->first * slots;
    Int i = 0;
    for (Int end; i < alike; i = end) {
        for (end = i + 1; end < alike && same_degrees(degrees + i * slots, degrees + end * slots, slots);) end++;
        sum_matrices(w, degrees + i * slots);
        multiply(w, from_row(x, i), end - i, w->summed, width, width, from_row(w->total, i), 0);
        if (w->outer) add_outer(w, from_row(w->y, i), width, from_row(x, i), width, end - i, w->outer);
    }
    for (Int slot = 0, rows = w->rows - i; rows && slot < slots; slot++) {
        fetch(from_row(x, i), rows, width, degrees + i * slots + slot, slots, w->spare);
        multiply(w, w->spare, rows, t->own[slot].packed, width, width, from_row(w->total, i), slot > 0);
        if (w->outer) add_outer(w, from_row(w->y, i), width, w->spare, width, rows, outer_of(t->own + slot, w->share));
    }
}

INLINE void clear(Rows tile, Int rows) { memset(tile.at, 0, rows * tile.stride * sizeof(float)); }

static void step_tile(Work *w) {
    const HaloSteps *s = &w->job->s;
    const HaloType *t = w->type;
    const Int step = w->job->step, width = t->width;
    const int moves = step <= t->steps;
    if (moves && t->nodes->slots) own_terms(w, w->y);
    else if (moves) clear(w->total, w->rows);
    for (const HaloLink *k = s->links; k < s->links + s->link_count; k++) {
        if (step > k->target->steps) continue;
        if (k->source == t && t < k->target && !is_empty(k->at_source, w))
            leave_products(w, k, w->y, k->target->width);
        if (k->target != t || is_empty(k->at_target, w)) continue;
        if (k->source < t) sum_bags(w, k, 0, (Rows){k->products, width}, w->total, 1);
        else {
            sum_bags(w, k, 0, state_of(k->source, step - 1), w->spare, 0);
            multiply(w, w->spare, w->rows, k->matrix->packed, k->source->width, width, w->total, 1);
        }
    }
    const int32_t *order = t->nodes->order;
    const Vec floor = (Vec){0} - (s->relu ? 0 : __builtin_inff());
    for (Int i = 0, node = w->first; moves && i < w->rows; i++, node++) {
        const float *y = row_of(w->y, i), *force = row_of(w->total, i), *f = row_of(t->f, order[node]);
        const float keep = t->factors[node].keep, rate = t->factors[node].rate;
        float *to = step < s->steps ? row_of(state_of(t, step), node) : row_of(t->result, order[node]);
        prefetch(row_of(t->f, order[least(node + ROWS_AHEAD, t->nodes->count - 1)]), width);
        ALONG(width, Vec x = keep * load(y + c, n) + rate * (load(f + c, n) + AT(force + c));
              store(to + c, n, only(~(x < floor), x)));
    }
}

/* From the gradient of a state `y`, the `z` of the step that made it. */
INLINE Vec through_prox(Int relu, float rate, Vec y, Vec gradient) {
    return only(((Mask){0} - !relu) | ~(y <= 0), rate * gradient);
}

/* Adds what the step kept to `total`, which is then the gradient of the state before it. Unless
 * that `is_first`, overwrites it. */
INLINE void finish_step(const Work *w, int is_first, int with_dots) {
    const HaloType *t = w->type;
    const Int width = t->width, relu = w->job->s.relu;
    HaloFactors *factors = t->factors + w->first;
    for (Int i = 0; i < w->rows; i++) {
        float *y = row_of(w->y, i), *total = row_of(w->total, i);
        const float *z = row_of(w->z, i), rate = factors[i].rate, kept = factors[i].keep / rate;
        Vec by_before = {0}, by_after = {0};
        ALONG(width, Vec state = load(y + c, n), x = AT(total + c) + kept * AT(z + c);
              by_before += AT(z + c) * state;
              if (is_first) AT(total + c) = x;
              else store(y + c, n, x = through_prox(relu, rate, state, x)), by_after += x * state);
        if (with_dots) factors[i].z_by_before += lane_sum(by_before), factors[i].z_by_after += lane_sum(by_after);
    }
}

/* The gradient of `start` and of `f`, once `total` is that of the first state. */
static void finish_gradient(const Work *w) {
    const HaloType *t = w->type;
    for (Int i = 0, node = w->first; i < w->rows; i++, node++) {
        const Int at = node * t->width;
        float *f = t->f_gradient ? t->f_gradient + t->nodes->order[node] * t->width : NULL;
        ALONG(t->width, Vec sum = {0}, first = AT(row_of(w->total, i) + c);
              for (Int step = 1; step <= t->steps; step++) sum += load(t->states[step] + at + c, n);
              if (f) store(f + c, n, sum), sum = (Vec){0};
              store(t->states[0] + at + c, n, first + sum));
    }
}

static void gradient_tile(Work *w) {
    const HaloSteps *s = &w->job->s;
    const HaloType *t = w->type;
    const Int step = w->job->step, width = t->width;
    const int moved = step <= t->steps;
    if (moved) fetch(from_row(state_of(t, step), w->first), w->rows, width, NULL, 0, w->z);
    else clear(w->z, w->rows);
    if (moved && t->nodes->slots) own_terms(w, w->z);
    else clear(w->total, w->rows);
    for (const HaloLink *k = s->links; k < s->links + s->link_count; k++) {
        if (step > k->target->steps) continue;
        const HaloMatrix *m = k->matrix;
        if (k->target == t && t < k->source && !is_empty(k->at_target, w)) {
            leave_products(w, k, w->z, m->rows);
            sum_bags(w, k, 0, state_of(k->source, step - 1), w->spare, 0);
            add_outer(w, w->spare, m->rows, w->z, width, w->rows, outer_of(m, w->share));
        }
        if (k->source != t || is_empty(k->at_source, w)) continue;
        if (k->target < t) sum_bags(w, k, 1, (Rows){k->products, width}, w->total, 1);
        else {
            sum_bags(w, k, 1, state_of(k->target, step), w->spare, 0);
            multiply(w, w->spare, w->rows, m->packed, m->columns, width, w->total, 1);
            add_outer(w, w->y, width, w->spare, m->columns, w->rows, outer_of(m, w->share));
        }
    }
    if (step > 1 && t->rate_gradient) finish_step(w, 0, 1);
    else if (step > 1) finish_step(w, 0, 0);
    else finish_step(w, 1, 1), finish_gradient(w);
}

/* A thread takes the share that it had before, if it can: those nodes are in its cache. */
static Int take_share(const Job *j) {
    static __thread Int share;
    for (share %= j->shares; __atomic_exchange_n(j->taken_in + share, j->pass, __ATOMIC_RELAXED) == j->pass;)
        share = (share + 1) % j->shares;
    return share;
}

/* A share has gradients of its own to add to, so it does not matter which thread takes it. */
static void pass_share(const Job *j, int is_gradient) {
    const Int share = take_share(j);
    const HaloType *t = j->type;
    /* One more vector, so that rows whose width is a power of two do not share cache sets. */
    const Int stride = padded(j->widest) + LANES, tile = TILE_ROWS * stride;
    float *room = j->room + share * j->room_size, *summed = room + 3 * tile;
    Work w = {.job = j, .type = t, .share = share, .summed = summed};
    w.ahead.step = 64 * greatest(t->width / 32, 1);
    w.total = (Rows){room, stride}, w.z = (Rows){room + tile, stride}, w.spare = (Rows){room + 2 * tile, stride};
    w.outer = is_gradient ? summed + j->widest * stride : NULL;
    const Int run = greatest(t->nodes->tiles / (RUNS * j->shares), 1);
    for (Int i = 0; i < t->nodes->tiles; i++) {
        const Int turn = i / run % (2 * j->shares); /* There and back, as degrees grow along the way. */
        if (least(turn, 2 * j->shares - 1 - turn) != share) continue;
        w.first = t->nodes->tile_starts[i], w.rows = t->nodes->tile_starts[i + 1] - w.first;
        w.y = from_row(state_of(t, j->step - 1), w.first);
        w.ahead.spans = 0;
        if ((i + 1) % run) { /* The next tile is this share's too. */
            const Int at = (w.first + w.rows) * t->width, end = at + w.rows * t->width;
            for (Int step = j->step - 1; step < j->step + (is_gradient && j->step <= t->steps); step++)
                w.ahead.span[w.ahead.spans++] = (Span){t->states[step] + at, t->states[step] + end};
        }
        is_gradient ? gradient_tile(&w) : step_tile(&w);
    }
    settle_outer(&w);
}

static void step_share(void *job, Int turn) { (void)turn, pass_share(job, 0); }
static void gradient_share(void *job, Int turn) { (void)turn, pass_share(job, 1); }

/* Runs the statements for each `node` of a share, and its `number` in the graph, in all types `t`. */
#define EACH_NODE(j, share, ...) \
    for (const HaloType *t = j->s.types; t < j->s.types + j->s.type_count; t++) \
        for (Int count = t->nodes->count, node = count * share / j->shares; node < count * (share + 1) / j->shares; node++) { \
            const Int number = t->nodes->order[node]; \
            __VA_ARGS__; \
        }

INLINE void fetch_factors(const HaloType *t, Int node, Int number) {
    t->factors[node] = t->steps ? (HaloFactors){t->keep[number], t->rate[number], 0, 0} : (HaloFactors){0, 1, 0, 0};
}

static void start_share(void *job, Int share) {
    const Job *j = job;
    EACH_NODE(j, share, {
        const float *x = row_of(t->start, number);
        fetch_factors(t, node, number);
        ALONG(t->width, store(row_of(state_of(t, 0), node) + c, n, load(x + c, n)));
    })
}

static void start_gradient_share(void *job, Int share) {
    const Job *j = job;
    EACH_NODE(j, share, {
        fetch_factors(t, node, number);
        if (t->steps < j->s.steps) continue;
        const float *y = row_of(t->result, number), *gradient = row_of(t->result_gradient, number);
        float *z = row_of(state_of(t, t->steps), node), rate = t->factors[node].rate;
        Vec dot = {0};
        ALONG(t->width, Vec state = load(y + c, n), x = through_prox(j->s.relu, rate, state, load(gradient + c, n));
              store(z + c, n, x); dot += x * state);
        t->factors[node].z_by_after = lane_sum(dot);
    })
}

/* Where a gradient passes, `f + force` is `(after - keep before) / rate`. */
static void end_gradient_share(void *job, Int share) {
    const Job *j = job;
    EACH_NODE(j, share, {
        const float *x = row_of(state_of(t, 0), node);
        ALONG(t->width, store(t->start_gradient + number * t->width + c, n, load(x + c, n)));
        if (!t->rate_gradient) continue;
        const HaloFactors f = t->factors[node];
        t->keep_gradient[number] = f.z_by_before / f.rate;
        t->rate_gradient[number] = (f.z_by_after - f.keep * f.z_by_before) / f.rate / f.rate;
    })
}

static void pack(const HaloMatrix *m, int transposed) {
    const Int depth = transposed ? m->columns : m->rows, width = transposed ? m->rows : m->columns;
    const Int along = transposed ? m->given.stride : 1, down = transposed ? 1 : m->given.stride;
    float *to = m->packed;
    for (Int first = 0; first < width; first += PANEL)
        for (Int k = 0; k < depth; k++)
            for (Int c = first; c < least(first + PANEL, padded(width)); c++)
                *to++ = c < width ? m->given.at[k * down + c * along] : 0;
}

static void pack_matrix(void *job, Int i) { pack(((Job *)job)->s.matrices + i, 0); }

static void pack_transposed(void *job, Int i) {
    const Job *j = job;
    const HaloMatrix *m = j->s.matrices + i;
    pack(m, 1);
    memset(m->outers, 0, j->shares * size_of(m) * sizeof(float));
}

static void total_outers(void *job, Int i) {
    const Job *j = job;
    const HaloMatrix *m = j->s.matrices + i;
    for (Int k = 0; k < m->rows; k++)
        ALONG(m->columns, Vec sum = {0};
              for (Int share = 0; share < j->shares; share++) sum += AT(outer_of(m, share) + k * padded(m->columns) + c);
              store(m->gradient + k * m->columns + c, n, sum));
}

/* Chooses the threads, and cuts one block of memory into all that Python left open. */
static int prepare(Job *j, int is_gradient) {
    HaloSteps *s = &j->s;
    Int work = 0; /* In multiplications, roughly. */
    for (const HaloType *t = s->types; t < s->types + s->type_count; t++) {
        work += t->nodes->count * t->width * (t->width + 16);
        j->widest = greatest(j->widest, t->width);
    }
    for (const HaloLink *k = s->links; k < s->links + s->link_count; k++) work += k->at_target->rows * j->widest;
    if (work < 1 << 20) s->team.size = 1;
    j->shares = s->team.size;
    j->room_size = (3 * TILE_ROWS + 2 * j->widest) * (padded(j->widest) + LANES);
    for (int is_allocated = 0; is_allocated < 2; is_allocated++) {
        Int size = j->shares * j->room_size;
#define TAKE(count) (size += padded(count), is_allocated ? (void *)(j->room + size - padded(count)) : NULL)
        for (HaloMatrix *m = s->matrices; m < s->matrices + s->matrix_count; m++) {
            m->packed = TAKE(padded(m->rows) * padded(m->columns));
            m->outers = TAKE(is_gradient * j->shares * size_of(m));
        }
        for (HaloType *t = s->types; t < s->types + s->type_count; t++) t->factors = TAKE(4 * t->nodes->count);
        j->taken_in = TAKE(2 * j->shares);
#undef TAKE
        if (!is_allocated && !(j->room = floats(size))) return NO_MEMORY;
    }
    memset(j->taken_in, 0, j->shares * sizeof(Int));
    return DONE;
}

static void pass_over_types(Job *j, void (*work)(void *, Int)) {
    for (j->type = j->s.types; j->type < j->s.types + j->s.type_count; j->type++)
        if (j->step - 1 <= j->type->steps) j->pass++, share_out(j->s.team, work, j, j->shares);
}

int halo_steps(HaloSteps *s) {
    Job j = {.s = *s};
    if (prepare(&j, 0)) return NO_MEMORY;
    share_out(j.s.team, pack_matrix, &j, s->matrix_count);
    share_out(j.s.team, start_share, &j, j.shares);
    for (j.step = 1; j.step <= s->steps; j.step++) pass_over_types(&j, step_share);
    free(j.room);
    return DONE;
}

/* A type's `start_gradient` may be the memory of its last state, which is read before then. */
int halo_gradient(HaloSteps *s) {
    Job j = {.s = *s};
    if (prepare(&j, 1)) return NO_MEMORY;
    share_out(j.s.team, pack_transposed, &j, s->matrix_count);
    share_out(j.s.team, start_gradient_share, &j, j.shares);
    for (j.step = s->steps; j.step >= 1; j.step--) pass_over_types(&j, gradient_share);
    share_out(j.s.team, end_gradient_share, &j, j.shares);
    share_out(j.s.team, total_outers, &j, s->matrix_count);
    free(j.room);
    return DONE;
}
