/* A whole layer, forward or backward, from its plan. Both ways it is the same pass:
 *
 *              reads                       multiplies by    and writes
 *   forward    x, through contractions     each weight      y, through expansions
 *   backward   y's gradient, the reverse   its transpose    x's gradient, the reverse
 *
 * A tile gathers its pools, multiplies them in the cache, and leaves each result in its view's table.
 * A later tile adds those up for its rows. Backward also adds `pool.T @ gradient` for each weight,
 * and then overwrites the pools that forward kept with their gradients. */

#include "layer.h"

enum { SHARE_OPERATORS = 4 };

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
