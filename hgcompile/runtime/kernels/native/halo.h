/* A graph as HALO's kernels read it. halo_layout.c makes it, and halo.c takes the steps. */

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

INLINE int same_degrees(const float *a, const float *b, Int slots) {
    for (Int slot = 0; slot < slots; slot++)
        if (a[slot] != b[slot]) return 0;
    return 1;
}
