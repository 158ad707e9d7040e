/* One pass of a layer: what layer.py fills in, and what layer.c and rows.c share. */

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

INLINE int is_read(const Job *j, View v) {
    return (j->pass.is_backward ? v.expansion : v.contraction) >= 0 && j->flow[v.type].from;
}

INLINE int is_written(const Job *j, View v) {
    return (j->pass.is_backward ? v.contraction : v.expansion) >= 0 && j->flow[v.type].to;
}

/* Rows to read, and where a ReLU passed if they are its gradient. */
typedef struct { const float *at; const Bits *passes; Int width, pool; } Source;

/* One more vector, so that rows whose width is a power of two do not share the cache's sets. */
INLINE Rows scratch_rows(float **scratch, Int count, Int width) {
    const Rows rows = {*scratch, padded(width) + LANES};
    *scratch += count * rows.stride;
    return rows;
}

INLINE Rows table_rows(float *table, Member m, Int width) { return (Rows){table + m.slot * padded(width), padded(width)}; }

#pragma GCC visibility push(hidden)
void pool_piece(void *job, Int number);
void scan(Job *j);
Rows own_rows(const Job *j, Source x, Member m, Int count, float **scratch);
Rows read_view(const Job *j, Member m, Int count, float **scratch);
void finish(const Job *j, Int type, const Index *rows, Int count, Int last, Rows products);
#pragma GCC visibility pop
