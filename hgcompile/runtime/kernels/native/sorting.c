/* The counting sort behind the plans of the primitives. It gives what `Bags.build` does in torch. */

#include "vectors.h"

typedef struct {
    Team team;
    Int entries, size, limit;  /* `limit` is the longest bag, unless the longest's root is more. */
    const Int *owner, *index;
    int32_t *starts, *counts;  /* `size + 1` each. */
    Int tail, pieces;          /* `count_bags` finds the tail's entries and pieces, and the limit. */
    int32_t *head_index, *tail_index, *tail_starts;
    Int *tail_owner;
} Sort;

int count_bags(Sort *s) {
    int32_t *counts = memset(s->counts, 0, s->size * sizeof(int32_t));
    Int limit = s->limit, tail = 0, pieces = 0;
    for (Int k = 0; k < s->entries; k++) {
        if ((uint64_t)s->owner[k] >= (uint64_t)s->size) return BAD_INDEX;
        counts[s->owner[k]]++;
    }
    for (Int i = 0; i < s->size; i++)
        while ((limit + 1) * (limit + 1) <= counts[i]) limit++;
    s->starts[0] = 0;
    for (Int i = 0; i < s->size; i++) {
        s->starts[i + 1] = s->starts[i] + least(counts[i], limit);
        if (counts[i] > limit) tail += counts[i] - limit, pieces += (counts[i] - 1) / limit;
    }
    s->limit = limit, s->tail = tail, s->pieces = pieces;
    return DONE;
}

/* After `count_bags`. Entries keep their order within a bag. */
int fill_bags(Sort *s) {
    const Int limit = s->limit;
    int32_t *next = s->counts, *tails = malloc((s->size + 1) * sizeof(int32_t));
    if (!tails) return NO_MEMORY;
    for (Int i = 0, tail = 0, piece = 0; i < s->size; i++) {
        tails[i] = tail;
        for (Int k = limit; k < next[i]; k += limit, piece++) {
            s->tail_owner[piece] = i, s->tail_starts[piece] = tail;
            tail += least(limit, next[i] - k);
        }
        next[i] = s->starts[i];
    }
    s->tail_starts[s->pieces] = s->tail;
    for (Int k = 0; k < s->entries; k++) {
        const Int i = s->owner[k];
        if (next[i] < s->starts[i + 1]) s->head_index[next[i]++] = s->index[k];
        else s->tail_index[tails[i]++] = s->index[k];
    }
    free(tails);
    return DONE;
}
