/* What HALO's kernels read: a graph as halo_layout.c sorts it, and the steps that halo.c takes.
 * halo_layout.py and halo.py fill in these structs. */

#include "vectors.h"

enum { TILE_ROWS = 96 }; /* The most nodes that are gathered, multiplied and written at once. */

/* A node type, renumbered so that nodes with the same degrees stand together. */
typedef struct {
    Int count, slots;
    const float *given_degrees; /* [count, slots], by the graph's numbers. */
    float *degrees;             /* The same by the new numbers, which all else uses. */
    int32_t *order, *place;     /* Each node's number in the graph, and the reverse. */
    int32_t *tile_starts;
    Int tiles;
    Int alike; /* The nodes before this one have their degrees in common with several others. */
} HaloNodes;

/* Optional: a weight for each row, as the graph orders them and as the bags do. */
typedef struct {
    const float *given;
    float *sorted;
} HaloWeights;

/* For each node in one slot of an edge type, the nodes in another slot of its rows. */
typedef struct {
    const HaloNodes *own, *other;
    Int rows;
    const Int *own_ends, *other_ends;
    int32_t *starts, *index;
    HaloWeights at_own, at_other; /* A row's weight in the terms of each of its two nodes. */
} HaloBags;

/* A matrix of the force. halo.c fills in the fields after `gradient`. */
typedef struct {
    Rows given;
    Int rows, columns;
    float *gradient;
    float *packed; /* In panels of PANEL columns. For the gradient, it is transposed. */
    float *outers; /* Each share's part of `gradient`, with padded rows. */
} HaloMatrix;

/* Of one node. The dot products, with the states before and after each step, are added up. */
typedef struct { float keep, rate, z_by_before, z_by_after; } HaloFactors;

typedef struct {
    const HaloNodes *nodes;
    Int width, steps; /* A type leaves off once it no longer reaches a result. */
    HaloMatrix *own;  /* One for each slot. */
    Rows start, f;    /* From here to `rate_gradient`, by the graph's numbers. */
    const float *keep, *rate;
    Rows result, result_gradient;
    float *start_gradient;
    float *f_gradient; /* If this is null, `f` is `start`. */
    float *keep_gradient, *rate_gradient; /* Optional, both or neither. */
    float **states;    /* `steps + 1`, but that on the way forward `result` is the last. */
    HaloFactors *factors; /* halo.c fills these in. */
} HaloType;

/* The term `A y M` of the force on `target`. */
typedef struct {
    const HaloType *target, *source;
    const HaloBags *at_target, *at_source;
    HaloMatrix *matrix;
    float *products; /* What the smaller type's pass leaves for the larger's. */
} HaloLink;

typedef struct {
    Team team;
    HaloType *types; /* From the smallest to the largest. */
    HaloLink *links;
    HaloMatrix *matrices;
    Int type_count, link_count, matrix_count, steps, relu;
} HaloSteps;

INLINE int same_degrees(const float *a, const float *b, Int slots) {
    for (Int slot = 0; slot < slots; slot++)
        if (a[slot] != b[slot]) return 0;
    return 1;
}
