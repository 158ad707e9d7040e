/* Plans a layer for a graph, in time that grows with the rows. Nodes and graphs are keys as they
 * are, so their rows are only counted. Tuples and times are numbered by a radix sort. */

#include <setjmp.h>

#include "plan.h"

enum { PART_ROWS = 2048, LARGEST_PART = 1 << 16 };

typedef struct { Index major, minor, entry; } Item;
typedef struct { Item *at; Int count; } Items;

/* The keys that have the views of `parent`, and `view` as well. A part's root has no views. */
typedef struct { Index parent, view, child, members, part, keys, next; } Group;

typedef struct {
    Planning given;
    Plan *plan;
    jmp_buf failure;
    void *temporary; /* Memory that lasts for one carrier. */
    Index *part_of;  /* For each graph. */
    /* Of the carrier at hand: */
    Carrier carrier;
    Int keys, groups;
    Items *levels;     /* For tuples: level k has the distinct (id of k nodes, next node). */
    const Item *timed; /* With times: each key's id and stamp. Without, a key is its id. */
    Index *group_of;
    Group *group;
} Planner;

#define EACH_VIEW(k) \
    for (Keying *k = p->plan->keying + p->carrier.first_view, *end = k + p->carrier.views; k < end; k++)
/* In a loop over `count` places `i`, asks for `array[at]`, where `at` is that of a `later` one. */
#define PREFETCH(array, at, count) do { \
    const Int later = least(i + 32, (count) - 1); \
    __builtin_prefetch((array) + (at), 1); \
} while (0)
#define LASTING(kind, count) ((kind *)taken(p, &p->plan->memory, (count) * sizeof(kind)))
#define TEMPORARY(kind, count) ((kind *)taken(p, &p->temporary, (count) * sizeof(kind)))
/* Makes room for one more in an array of `count`, by doubling it. */
#define GROW(memory, array, count) do { \
    if (!(count) || ((count) >= 16 && !((count) & ((count) - 1)))) { \
        void *larger = taken(p, memory, ((count) ? 2 * (count) : 16) * sizeof *(array)); \
        array = (count) ? memcpy(larger, array, (count) * sizeof *(array)) : larger; \
    } \
} while (0)

/* Blocks are linked through their first bytes, and freed together. */
static void *taken(Planner *p, void **blocks, size_t bytes) {
    void **block = bytes >> 22 ? (void *)floats(bytes / sizeof(float) + 4) : malloc(bytes + 16);
    if (!block) longjmp(p->failure, NO_MEMORY);
    *block = *blocks, *blocks = block;
    return (char *)block + 16;
}

/* Frees those that came after `kept`. */
static void release(void **blocks, void *kept) {
    for (void **block; (block = *blocks) != kept; free(block)) *blocks = *block;
}

static Index *filled(Index *array, Int count, int zero_or_minus_one) {
    return memset(array, zero_or_minus_one, count * sizeof(Index));
}

INLINE Index checked(Planner *p, Int value, Int count) {
    if ((uint64_t)value >= (uint64_t)count) longjmp(p->failure, BAD_INDEX);
    return value;
}

INLINE int precedes(Item a, Item b) { return a.major < b.major || (a.major == b.major && a.minor < b.minor); }

/* By major and then by minor. Equal items keep their order. */
static Items sorted(Planner *p, Items items) {
    Int first_fall = 1;
    while (first_fall < items.count && !precedes(items.at[first_fall], items.at[first_fall - 1])) first_fall++;
    if (first_fall >= items.count) return items;
    Item *spare = TEMPORARY(Item, items.count);
    for (int by_major = 0; by_major < 2; by_major++) {
#define FIELD(i) (by_major ? items.at[i].major : items.at[i].minor)
        Index used = 1, falls = 0;
        for (Int i = 0; i < items.count; i++) used |= FIELD(i), falls |= i && FIELD(i) < FIELD(i - 1);
        const int bits = 32 - __builtin_clz(used), passes = (bits + 10) / 11, digit = (bits + passes - 1) / passes;
        for (int shift = 0, mask = (1 << digit) - 1; falls && shift < bits; shift += digit) {
            Index next[(1 << 11) + 1];
            filled(next, mask + 2, 0);
            for (Int i = 0; i < items.count; i++) next[(FIELD(i) >> shift & mask) + 1]++;
            for (int d = 0; d < mask; d++) next[d + 1] += next[d];
            for (Int i = 0; i < items.count; i++) {
                Item *to = spare + next[FIELD(i) >> shift & mask]++;
                *to = items.at[i], __builtin_prefetch(to + 6, 1);
            }
            Item *was = items.at;
            items.at = spare, spare = was;
        }
    }
    return items;
}

/* The distinct items in order. Each entry of `numbers` receives its item's place among them. */
static Items numbered(Planner *p, Items items, Index *numbers) {
    Items distinct = {(items = sorted(p, items)).at, 0};
    for (Int i = 0; i < items.count; i++) {
        const Item item = items.at[i];
        if (!i || precedes(distinct.at[distinct.count - 1], item)) distinct.at[distinct.count++] = item;
        PREFETCH(numbers, items.at[later].entry, items.count);
        numbers[item.entry] = distinct.count - 1;
    }
    return distinct;
}

INLINE Int end_of(const Type *t, Int slot, Int row) { return t->ends ? t->ends[slot * t->rows + row] : row; }

INLINE Index graph_of(Planner *p, const Type *t, Int row) {
    const Type *nodes = p->given.type + t->nodes[0];
    const Index node = checked(p, end_of(t, 0, row), nodes->rows);
    return checked(p, nodes->graph_of ? nodes->graph_of[node] : node, p->given.type->rows);
}

INLINE int has_reading(const Type *t, const Int *ties, Int row) {
    for (Int slot = 1; slot < t->arity; slot++)
        if (ties[slot] != slot && end_of(t, slot, row) != end_of(t, ties[slot], row)) return 0;
    return 1;
}

/* Threads take whole graphs if there are enough, each small: their rows then stay in one cache. */
static void cut_parts(Planner *p) {
    const Int graphs = p->given.type->rows, threads = p->given.team.size;
    Index *size = p->part_of = filled(LASTING(Index, graphs), graphs, 0);
    Int total = 0, largest = 0;
    p->plan->parts = 1;
    for (Int i = 0; i < p->given.carriers; i++)
        if (p->given.carrier[i].is_timed) return;
    if (graphs < 2) return;
    for (const Type *t = p->given.type + 1; t < p->given.type + p->given.types; total += t++->rows)
        for (Int row = 0; row < t->rows; row++) size[graph_of(p, t, row)]++;
    for (Int g = 0; g < graphs; g++) largest = greatest(largest, size[g]);
    if (largest < least(LARGEST_PART, total / (2 * threads)))
        p->plan->parts = threads * (total / (threads * PART_ROWS) + 1);
    for (Int g = 0, before = 0; g < graphs; g++) {
        const Int middle = before + size[g] / 2;
        before += size[g], p->part_of[g] = middle * p->plan->parts / (total + 1);
    }
}

/* Gives each row an id under each reading: its graph, its node, or the number of its tuple. The
 * views' `slot_of` lie end to end, and hold ids, then keys, and last slots. */
static Int find_ids(Planner *p, Index **ids) {
    const Int kept = p->carrier.kept;
    Int entries = 0, readings = 0, lines = 0;
    EACH_VIEW(k) readings += k->view.readings;
    const Int **line_slots = TEMPORARY(const Int *, readings);
    EACH_VIEW(k) {
        const Type *t = p->given.type + k->view.type;
        for (Int r = 0; r < k->view.readings; r++) {
            const Int *slots = k->view.slots + r * (t->arity + kept);
            Int row = 0;
            while (row < t->rows && !has_reading(t, slots, row)) row++;
            if (row < t->rows) line_slots[lines++] = slots, k->lines++, entries += t->rows;
        }
    }
    *ids = LASTING(Index, entries);
    p->levels = TEMPORARY(Items, kept);
    p->keys = p->given.type[p->carrier.nodes[0]].rows;
    for (Int level = 0; level < greatest(kept, 1); level++) {
        const Int nodes = p->given.type[p->carrier.nodes[level]].rows, **slots = line_slots;
        Items items = {TEMPORARY(Item, level ? entries : 0), 0};
        Index *id = *ids;
        EACH_VIEW(k) {
            const Type type = p->given.type[k->view.type], *t = &type;
            k->slot_of = id;
            for (Int line = 0; line < k->lines; line++, slots++)
                for (Int row = 0; row < t->rows; row++, id++) {
                    if (level ? *id < 0 : !has_reading(t, *slots, row)) *id = -1;
                    else if (!kept) *id = graph_of(p, t, row);
                    else {
                        const Index node = checked(p, end_of(t, (*slots)[t->arity + level], row), nodes);
                        if (level) items.at[items.count++] = (Item){*id, node, id - *ids};
                        else *id = node;
                    }
                }
        }
        if (level) p->keys = (p->levels[level] = numbered(p, items, *ids)).count;
    }
    return entries;
}

static void nodes_of(const Planner *p, Index id, Index *nodes) {
    for (Int level = p->carrier.kept - 1; level > 0; level--)
        nodes[level] = p->levels[level].at[id].minor, id = p->levels[level].at[id].major;
    nodes[0] = id;
}

/* The id whose rows a key of this id pools, or -1. An example's copies read their originals'. */
static Index read_id(const Planner *p, const Keying *k, Index id) {
    const Type *t = p->given.type + k->view.type;
    const Int kept = p->carrier.kept;
    if (!kept || !t->reads) return id;
    Index nodes[kept], read[kept];
    nodes_of(p, id, nodes);
    for (Int i = 0; i < kept; i++)
        if ((read[i] = t->reads[k->view.slots[t->arity + i]][nodes[i]]) == nodes[i]) return id;
    id = read[0];
    for (Int level = 1; level < kept; level++) {
        const Items known = p->levels[level];
        const Item wanted = {id, read[level], 0};
        id = 0;
        for (Int above = known.count, middle; id < above;)
            if (precedes(known.at[middle = (id + above) / 2], wanted)) id = middle + 1;
            else above = middle;
        if (id == known.count || precedes(wanted, known.at[id])) return -1;
    }
    return id;
}

/* Adds the id and the time of each of a view's entries, which are counted from `first`. */
static void add_stamped(const Planner *p, const Keying *k, const Index *first, Items *items) {
    const Type *t = p->given.type + k->view.type;
    const int pools_graphs = !p->carrier.kept && k->view.kind == RUNNING;
    const Int *origins = pools_graphs ? p->given.type[t->nodes[0]].origins : NULL;
    const Index *id = k->slot_of;
    for (Int line = 0; line < k->lines; line++)
        for (Int row = 0; row < t->rows; row++, id++)
            if (*id >= 0 && !(origins && origins[end_of(t, 0, row)] != end_of(t, 0, row)))
                items->at[items->count++] = (Item){*id, t->stamps ? t->stamps[row] : INT32_MAX, id - first};
}

/* Merges a contraction's rows with the keys that read them, both in order of id and time. A key's
 * bag has the rows since the key before. */
static void find_chains(Planner *p, Keying *k) {
    void *before = p->temporary;
    Items rows = {TEMPORARY(Item, k->lines * k->rows), 0}, keys = {TEMPORARY(Item, k->lines ? p->keys : 0), 0};
    add_stamped(p, k, k->slot_of, &rows);
    for (Index key = 0, id; rows.count && key < p->keys; key++)
        if ((id = read_id(p, k, p->timed[key].major)) >= 0) keys.at[keys.count++] = (Item){id, p->timed[key].minor, key};
    rows = sorted(p, rows), keys = sorted(p, keys);
    k->steps = LASTING(Index, keys.count), k->bags = LASTING(Index, rows.count);
    k->starts = filled(LASTING(Index, keys.count + 1), 1, 0);
    filled(k->slot_of, k->lines * k->rows, -1);
    Index step = 0, bagged = 0, opened = 0;
    for (Int i = 0, next = 0; i < keys.count; i++) {
        const Item key = keys.at[i];
        if (!i || key.major != keys.at[i - 1].major) opened = bagged;
        while (next < rows.count && rows.at[next].major < key.major) next++;
        for (; next < rows.count && !precedes(key, rows.at[next]); next++) {
            __builtin_prefetch(k->slot_of + rows.at[least(next + 32, rows.count - 1)].entry, 1);
            k->slot_of[rows.at[next].entry] = key.entry;
            k->bags[bagged++] = rows.at[next].entry % (Index)k->rows;
        }
        if (bagged == opened) continue;
        k->steps[step] = k->starts[step] == opened ? ~key.entry : key.entry;
        k->starts[++step] = bagged;
    }
    k->slots = step;
    release(&p->temporary, before);
}

/* With times, a key is an id with a time at which some expansion has a row. */
static void find_timed_keys(Planner *p, Index *ids) {
    Int entries = 0;
    EACH_VIEW(k) entries += k->view.expansion >= 0 ? k->lines * k->rows : 0;
    Items items = {TEMPORARY(Item, entries), 0};
    EACH_VIEW(k) if (k->view.expansion >= 0) add_stamped(p, k, ids, &items);
    items = numbered(p, items, ids);
    p->timed = items.at, p->keys = items.count;
    EACH_VIEW(k) if (k->view.kind >= RUNNING) find_chains(p, k);
}

static Index new_group(Planner *p, Group group) {
    GROW(&p->temporary, p->group, p->groups);
    p->group[p->groups] = group;
    return p->groups++;
}

/* Moves a key to the group that has this view as well. Views come in order. */
INLINE void give_view(Planner *p, Index key, Index view) {
    const Index g = p->group_of[key];
    if (p->group[g].view == view) return;
    if (p->group[p->group[g].child].view != view) {
        const Group parent = p->group[g];
        const Index child = new_group(p, (Group){g, view, 0, parent.members + 1, parent.part, 0, 0});
        p->group[g].child = child;
    }
    p->group_of[key] = p->group[g].child;
}

static void find_groups(Planner *p) {
    const Type *first = p->given.type + p->carrier.nodes[0];
    p->group_of = filled(TEMPORARY(Index, p->keys), p->keys, 0), p->groups = 0;
    for (Index part = 0; part < p->plan->parts; part++) new_group(p, (Group){-1, -1, 0, 0, part, 0, 0});
    for (Index key = 0, nodes[p->carrier.kept + 1]; p->plan->parts > 1 && key < p->keys; key++)
        nodes_of(p, key, nodes), p->group_of[key] = p->part_of[graph_of(p, first, nodes[0])];
    EACH_VIEW(k) {
        const Index view = k - p->plan->keying;
        if (!k->view.readings)
            for (Int key = 0; key < p->keys; key++) give_view(p, key, view);
        else if (k->steps)
            for (Int i = 0; i < k->slots; i++) give_view(p, k->steps[i] < 0 ? ~k->steps[i] : k->steps[i], view);
        else
            for (Int i = 0, entries = k->lines * k->rows; i < entries; i++) {
                PREFETCH(p->group_of, k->slot_of[later], entries);
                if (k->slot_of[i] >= 0) give_view(p, k->slot_of[i], view);
            }
        k->slots = 0;
    }
}

/* Notes the operators among a group's views, and counts them. */
static Int find_operators(Planner *p, const Member *member, Int members) {
    Plan *plan = p->plan;
    Int count = 0;
    for (Int i = 0; i < members; i++) {
        const View source = plan->keying[member[i].view].view;
        for (Int j = 0; source.contraction >= 0 && j < members; j++) {
            const View target = plan->keying[member[j].view].view;
            const Index cell = p->carrier.first_cell + source.contraction * p->carrier.expansions + target.expansion;
            count += target.expansion >= 0;
            if (target.expansion < 0 || plan->operator_at[cell] >= 0) continue;
            GROW(&plan->memory, plan->operator, plan->operators);
            plan->operator[plan->operator_at[cell] = plan->operators++] = (Operator){cell, source.type, target.type, p->carrier.stage};
        }
    }
    return count;
}

/* Lists the keys group by group, and cuts that list into tiles. */
static Index *cut_tiles(Planner *p) {
    Plan *plan = p->plan;
    Index *order = TEMPORARY(Index, p->keys), listed = 0;
    Member member[p->carrier.views + 1];
    for (Int key = 0; key < p->keys; key++) p->group[p->group_of[key]].keys++;
    for (Group *g = p->group; g < p->group + p->groups; listed += g++->keys) {
        g->next = listed;
        if (!g->keys) continue;
        for (const Group *up = g; up->members; up = p->group + up->parent) member[up->members - 1].view = up->view;
        const Int operators = find_operators(p, member, g->members);
        if (!operators && p->carrier.kept > 1) continue; /* A tuple at which no views meet. */
        Member *own = LASTING(Member, (g->keys / TILE + 1) * g->members);
        for (Index first = 0; first < g->keys; first += TILE, own += g->members) {
            const Index keys = least(TILE, g->keys - first), turn = g->part * STAGES + p->carrier.stage;
            for (Int i = 0; i < g->members; i++) {
                Keying *k = plan->keying + member[i].view;
                own[i] = (Member){member[i].view, k->slots}, k->slots += keys;
            }
            GROW(&plan->memory, plan->tile, plan->tiles);
            plan->tile[plan->tiles++] =
                (Tile){turn, p->carrier.first_cell, p->carrier.expansions, listed + first, keys, g->members, 0, own};
            plan->largest_tile = greatest(plan->largest_tile, keys * (2 * g->members + 1));
        }
        plan->products += operators * g->keys;
    }
    for (Int key = 0; key < p->keys; key++) order[p->group[p->group_of[key]].next++] = key;
    return order;
}

static void fill_bags(Planner *p, Keying *k) {
    Plan *plan = p->plan;
    Index *next = filled(LASTING(Index, k->slots + 2), k->slots + 2, 0) + 1;
    for (Int i = 0, entries = k->lines * k->rows; i < entries; i++) {
        PREFETCH(next + 1, k->slot_of[later], entries);
        next[k->slot_of[i] + 1]++;
    }
    next[0] = 0;
    for (Int slot = 0; slot < k->slots; slot++) next[slot + 1] += next[slot];
    const Int entries = next[k->slots];
    k->starts = next - 1, k->bags = LASTING(Index, entries), plan->entries += entries;
    for (const Index *slot = k->slot_of; slot < k->slot_of + k->lines * k->rows; slot += k->rows)
        for (Int i = 0; i < k->rows; i++) {
            __builtin_prefetch(next + slot[least(i + 64, k->rows - 1)], 1);
            PREFETCH(k->bags, next[slot[later]], k->rows);
            if (slot[i] >= 0) k->bags[next[slot[i]]++] = i;
        }
    for (k->longest = p->given.longest_bag; k->longest * k->longest < entries;) k->longest++;
    k->first_piece = plan->pieces;
    for (Int slot = 0; slot < k->slots; slot++) {
        const Int first = k->starts[slot], end = k->starts[slot + 1];
        for (Int i = first; end - first > k->longest && i < end; i += k->longest, k->pieces++) {
            GROW(&plan->memory, plan->piece, plan->pieces);
            plan->piece[plan->pieces++] = (Piece){k - plan->keying, i, least(i + k->longest, end)};
        }
    }
}

/* Turns each view's keys into its slots. */
static void find_slots(Planner *p, Int first_tile, const Index *order) {
    Index *slot_at = filled(p->group_of, p->keys, -1);
    EACH_VIEW(k) {
        if (!k->slots) k->lines = 0;
        if (k->view.kind == DIRECT || k->view.kind == REPEATED) k->row_of = LASTING(Index, k->slots);
        for (Tile *t = p->plan->tile + first_tile; k->slots && t < p->plan->tile + p->plan->tiles; t++) {
            if (t->mapped == t->members || t->member[t->mapped].view != k - p->plan->keying) continue;
            for (Index i = 0, slot = t->member[t->mapped++].slot; i < t->keys; i++, slot++) {
                const Index key = order[t->first + i];
                slot_at[key] = slot;
                if (k->row_of) k->row_of[slot] = p->timed ? p->timed[key].major : key;
            }
        }
        if (k->view.kind == DIRECT) k->lines = 0;
        for (Int i = 0, entries = k->lines * k->rows; i < entries; i++) {
            PREFETCH(slot_at, k->slot_of[later], entries);
            if (k->slot_of[i] >= 0) k->slot_of[i] = slot_at[k->slot_of[i]];
        }
        for (Int i = 0; k->steps && i < k->slots; i++)
            k->steps[i] = k->steps[i] < 0 ? ~slot_at[~k->steps[i]] : slot_at[k->steps[i]];
        if (k->view.kind == POOLED) fill_bags(p, k);
    }
}

static void order_tiles(Planner *p) {
    Plan *plan = p->plan;
    const Int turns = plan->parts * STAGES;
    Index *next = filled(LASTING(Index, turns + 2), turns + 2, 0) + 1;
    Tile *ordered = LASTING(Tile, plan->tiles);
    for (Int i = 0; i < plan->tiles; i++) next[plan->tile[i].turn + 1]++;
    for (Int turn = 0; turn < turns; turn++) next[turn + 1] += next[turn];
    for (Int i = 0; i < plan->tiles; i++) ordered[next[plan->tile[i].turn]++] = plan->tile[i];
    plan->tile = ordered, plan->turn_starts = next - 1;
}

static int find_plan(Planner *p) {
    switch (setjmp(p->failure)) {
        case BAD_INDEX: return BAD_INDEX;
        case NO_MEMORY: return NO_MEMORY;
    }
    const Planning given = p->given;
    Plan *plan = p->plan;
    plan->types = given.types, plan->views = given.views, plan->keying = LASTING(Keying, given.views);
    plan->operator_at = filled(LASTING(Index, given.cells), given.cells, -1);
    for (Int i = 0; i < given.views; i++)
        plan->keying[i] = (Keying){.view = given.view[i], .rows = given.type[given.view[i].type].rows};
    cut_parts(p);
    for (Int i = 0; i < given.carriers; i++) {
        const Int first_tile = plan->tiles;
        Index *ids;
        p->carrier = given.carrier[i], p->timed = NULL;
        find_ids(p, &ids);
        if (p->carrier.is_timed) find_timed_keys(p, ids);
        find_groups(p);
        find_slots(p, first_tile, cut_tiles(p));
        release(&p->temporary, NULL);
    }
    order_tiles(p);
    return DONE;
}

int free_plan(Planning *given) {
    if (given->plan) release(&given->plan->memory, NULL);
    free(given->plan), given->plan = NULL;
    return DONE;
}

int plan_layer(Planning *given) {
    Planner p = {.given = *given, .plan = given->plan = calloc(1, sizeof(Plan))};
    const int error = p.plan ? find_plan(&p) : NO_MEMORY;
    release(&p.temporary, NULL);
    if (error) free_plan(given);
    return error;
}
