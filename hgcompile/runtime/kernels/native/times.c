/* The scans of causal layers. times.py fills in these structs. */

#include "vectors.h"

/* Row i of y pools the rows of x from the first of its key up to i. With `grad`, y is instead the
 * gradient of that: the same scan, run backwards. */
typedef struct {
    Team team;
    Int rows, width, largest;
    const Int *first;  /* Equal for the rows of one key. */
    const Int *counts; /* Optional: what to divide each row by. */
    Rows x, y, grad, maxima;
    Int error;
} Scan;

enum { SCAN_ROWS = 256 };

INLINE int opens_key(const Scan *s, Int i) { return i == 0 || s->first[i] != s->first[i - 1]; }

/* Sums run in float64. Of equal maxima, the latest gets the gradient. */
static void scan_key(const Scan s, Int first, Int end, double *restrict sum) {
    for (Int c = 0; c < s.width; c++) sum[c] = 0;
    for (Int step = 0; step < end - first; step++) {
        const Int i = s.grad.at ? end - 1 - step : first + step;
        const float *x = row_of(s.x, i), *g = row_of(s.grad, i), *top = row_of(s.maxima, i);
        const double share = s.counts ? 1.0 / s.counts[i] : 1;
        float *restrict y = row_of(s.y, i);
        if (!s.largest && !s.grad.at)
            for (Int c = 0; c < s.width; c++) y[c] = (sum[c] += x[c]) * share;
        else if (!s.largest)
            for (Int c = 0; c < s.width; c++) y[c] = sum[c] += g[c] * share;
        else if (!s.grad.at) {
            const float *before = step ? row_of(s.y, i - 1) : x;
            ALONG(s.width, store(row_of(s.y, i) + c, n, greater(load(before + c, n), load(x + c, n))));
        } else
            for (Int c = 0; c < s.width; c++) {
                const int is_source = x[c] == top[c] || x[c] != x[c];
                sum[c] += g[c];
                y[c] = is_source ? sum[c] : 0;
                sum[c] = is_source ? 0 : sum[c];
            }
    }
}

/* A share takes the keys that open among its rows. */
static void scan_share(void *job, Int share) {
    Scan *s = job;
    double *sum = malloc((s->width + 1) * sizeof(double));
    fail(&s->error, sum ? DONE : NO_MEMORY);
    for (Int i = share * SCAN_ROWS; sum && i < least((share + 1) * SCAN_ROWS, s->rows); i++)
        if (opens_key(s, i)) {
            Int end = i + 1;
            while (end < s->rows && !opens_key(s, end)) end++;
            scan_key(*s, i, end, sum);
        }
    free(sum);
}

int scan(Scan *s) {
    share_out(s->team, scan_share, s, (s->rows + SCAN_ROWS - 1) / SCAN_ROWS);
    return s->error;
}

/* y[picks[i]] += x[i], leaving out the pick -1: the gradient of a term with picks. */
typedef struct {
    Team team;
    Int rows, width, count;
    const Int *picks;
    Rows x, y;
} Scatter;

/* A share owns some rows of y, so each is added up in one order. */
static void scatter_share(void *job, Int share) {
    const Scatter s = *(Scatter *)job;
    const Int first = s.count * share / s.team.size, end = s.count * (share + 1) / s.team.size;
    for (Int j = first; j < end; j++) memset(row_of(s.y, j), 0, s.width * sizeof(float));
    for (Int i = 0; i < s.rows; i++)
        if (first <= s.picks[i] && s.picks[i] < end) {
            float *x = row_of(s.x, i), *y = row_of(s.y, s.picks[i]);
            ALONG(s.width, store(y + c, n, load(y + c, n) + load(x + c, n)));
        }
}

int scatter(Scatter *s) {
    if (s->width) share_out(s->team, scatter_share, s, s->team.size);
    return DONE;
}
