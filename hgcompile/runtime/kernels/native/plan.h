/* A layer's wiring, and its plan for one graph. plan.c makes the plan and layer.c runs it.
 *
 * A view gives rows of a type keys of a carrier. A carrier's keys are grouped by the views that they
 * have, and cut into tiles, so that a tile multiplies only where both a pool and a message exist.
 * Each view has a table with a slot for each of its keys, in the order of the tiles. */

#include "vectors.h"

enum { TILE = 96 }; /* The most keys of a tile. */

/* Tiles run in this order, since rows are finished with the messages of the stages before. */
enum { GRAPHS, KEYS, ROWS, STAGES };

enum {
    POOLED,  /* A slot stands for a bag of rows. */
    DIRECT,  /* A slot stands for one row, which is read or written where it lies. */
    RUNNING, /* With times: a slot stands for its bag, and for those before it in its chain. */
    REPEATED /* With times: a node's own row, read like DIRECT, whose gradient is summed like RUNNING. */
};

/* plans.py fills in these four. */

typedef struct {
    Int type, kind;
    Int contraction, expansion; /* Its row and its column in the carrier's grid, or -1. */
    Int readings;               /* None if it has every key. */
    const Int *slots;           /* For each reading: the slot that each slot equals, then the key's. */
} View;

typedef struct {
    Int stage, is_timed;
    Int kept;         /* The nodes of a key, */
    const Int *nodes; /* and their types. With none, the first is the type whose rows are the keys. */
    Int first_view, views, first_cell, expansions;
} Carrier;

typedef struct {
    Int rows, arity;
    const Int *nodes;        /* The node type of each slot. */
    const Int *ends;         /* [arity, rows], for an edge type. */
    const Int *graph_of;     /* For a node type. The first type has a row for each graph. */
    const Int *stamps;       /* With times: the rank of each row's. Graphs come after all. */
    const Int *origins;      /* See graph/examples.py for these two. */
    const Int *const *reads;
} Type;

typedef struct Plan Plan;

typedef struct {
    Team team;
    Int types, views, carriers, cells, longest_bag;
    const Type *type;
    const View *view;
    const Carrier *carrier;
    Plan *plan; /* The result. */
} Planning;

typedef int32_t Index;

typedef struct {
    View view;
    Int rows, slots;
    Int lines;      /* The readings that some row has, */
    Index *slot_of; /* and [lines, rows]: each row's slot under each, or -1. */
    Index *row_of;  /* [slots], if DIRECT or REPEATED. */
    Index *steps;   /* [slots], if it has chains: the slots in order of time, with ~slot for a first. */
    Index *starts, *bags; /* The rows of each slot or step. */
    Int longest, first_piece, pieces;
} Keying;

/* A long bag is summed in pieces: for its accuracy, and so that threads can share it. */
typedef struct { Index view, first, end; } Piece;

typedef struct { Index view, slot; } Member; /* A tile's view, and the slot of its first key. */

typedef struct {
    Index turn; /* part * STAGES + stage */
    Index first_cell, expansions, first, keys, members, mapped;
    Member *member;
} Tile;

typedef struct { Index cell, source, target, stage; } Operator; /* One that some tile applies. */

struct Plan {
    Int types, views, tiles, pieces, operators;
    Int parts;    /* Runs of whole graphs, which no key crosses. */
    Int products; /* Of a key with an operator. */
    Int entries, largest_tile;
    Keying *keying;
    Tile *tile;
    Piece *piece;
    Operator *operator;
    Index *operator_at; /* For each cell of the carriers' grids, or -1. */
    Index *turn_starts; /* The first tile of each turn. */
    void *memory;
};
