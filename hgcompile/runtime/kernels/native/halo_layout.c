/* Sorts a graph for halo.c. Every index is checked here, so that the steps need not. */

#include "halo.h"

enum { KEYS = 256 };
enum { TILE_ENTRIES = 2048 }; /* A tile of hubs has fewer nodes, so that threads get equal work. */
/* From so many nodes on, adding up their matrices first costs less than applying each. With one
 * slot it saves only a multiplication by the degree. */
enum { FEWEST_ALIKE = 8, FEWEST_ALIKE_IN_ONE_SLOT = 64 };

typedef struct {
    Team team;
    HaloNodes *nodes;
    Int node_types;
    HaloBags *bags;
    Int pairs, error;
} HaloLayout;

INLINE Int key_of(float degree) { return degree > 0 ? degree < KEYS ? (Int)degree : KEYS - 1 : 0; }

/* A stable counting sort by each slot's degree in turn. */
static void sort_by_degrees(const HaloNodes *t, int32_t *from, int32_t *to) {
    for (Int i = 0; i < t->count; i++) from[i] = i;
    for (Int slot = 0; slot < t->slots; slot++) {
        const float *degrees = t->given_degrees + slot;
        Int next[KEYS + 1] = {0};
        for (Int i = 0; i < t->count; i++) next[key_of(degrees[i * t->slots]) + 1]++;
        for (Int key = 0; key < KEYS; key++) next[key + 1] += next[key];
        for (Int i = 0; i < t->count; i++) to[next[key_of(degrees[from[i] * t->slots])]++] = from[i];
        memcpy(from, to, t->count * sizeof *from);
    }
}

static void renumber(void *job, Int type) {
    HaloNodes *t = ((HaloLayout *)job)->nodes + type;
    const Int slots = t->slots, fewest = slots > 1 ? FEWEST_ALIKE : FEWEST_ALIKE_IN_ONE_SLOT;
    int32_t *sorted = t->place;
    sort_by_degrees(t, sorted, t->order);

    Int rest = 0; /* Long runs of equal degrees go first. The rest wait at the front of `sorted`. */
    t->alike = 0;
    for (Int first = 0, end; first < t->count; first = end) {
        const float *degrees = t->given_degrees + sorted[first] * slots;
        for (end = first + 1; end < t->count; end++)
            if (!same_degrees(degrees, t->given_degrees + sorted[end] * slots, slots)) break;
        for (Int i = first; i < end; i++)
            if (end - first >= fewest) t->order[t->alike++] = sorted[i];
            else sorted[rest++] = sorted[i];
    }
    for (Int i = 0; i < rest; i++) t->order[t->alike + i] = sorted[i];

    float entries = 0;
    t->tile_starts[t->tiles = 0] = 0;
    for (Int i = 0; i < t->count; i++) {
        t->place[t->order[i]] = i;
        for (Int slot = 0; slot < slots; slot++)
            entries += t->degrees[i * slots + slot] = t->given_degrees[t->order[i] * slots + slot];
        if (i + 1 == t->count || i + 1 - t->tile_starts[t->tiles] == TILE_ROWS || entries > TILE_ENTRIES)
            t->tile_starts[++t->tiles] = i + 1, entries = 0;
    }
}

static void fill_bags(void *job, Int pair) {
    HaloLayout *layout = job;
    const HaloBags b = layout->bags[pair];
    const int32_t *own = b.own->place, *other = b.other->place;
    const uint64_t owners = b.own->count, others = b.other->count;
    memset(b.starts, 0, (owners + 1) * sizeof *b.starts);
    for (Int r = 0; r < b.rows; r++) {
        if ((uint64_t)b.own_ends[r] >= owners || (uint64_t)b.other_ends[r] >= others)
            return fail(&layout->error, BAD_INDEX);
        b.starts[own[b.own_ends[r]]]++;
    }
    for (uint64_t i = 0; i < owners; i++) b.starts[i + 1] += b.starts[i];
    for (Int r = b.rows; r--;) { /* Each bag fills from its end, which leaves its start. */
        const Int k = --b.starts[own[b.own_ends[r]]];
        b.index[k] = other[b.other_ends[r]];
        if (b.at_own.given) b.at_own.sorted[k] = b.at_own.given[r], b.at_other.sorted[k] = b.at_other.given[r];
    }
}

int halo_layout(HaloLayout *layout) {
    Int work = 0;
    for (Int pair = 0; pair < layout->pairs; pair++) work += layout->bags[pair].rows;
    const Team team = work < 1 << 13 ? (Team){0, 1} : layout->team;
    share_out(team, renumber, layout, layout->node_types);
    share_out(team, fill_bags, layout, layout->pairs);
    return layout->error;
}
