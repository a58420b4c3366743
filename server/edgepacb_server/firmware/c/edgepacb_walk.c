/* The walk: set partitioning by bit plane, with the largest coefficients first.
 *
 * To save memory, it stores neither the peak under each node nor a coefficient's estimate, and finds them again.
 */

#include "edgepacb_internal.h"

enum { LAST_PLANE = -14, BATCH = 256, SUREST = 300, SUREST_DETAIL = 128 };
enum { MOST_NEAR = 192, MOST_FAR = 40, FAR_BITS = 0x3F, POSITIVE = 0x40, NEGATIVE = 0x80 };

/* Where the weights of each kind of context start. */
enum { BY_SITUATION = 0, BY_SUMS = 960, BY_NEIGHBOURS = 2496, BY_OTHERS = 2871, BY_TWINS = 2996, REFINEMENT = 3104 };

typedef struct {
    epb_coder *coder;
    int plane;
    float threshold; /* 2^plane */
    double error;
} walk;

/* A node, by its place. */
typedef struct {
    const epb_grid *grid;
    int y, x;
} place;

/* Nodes and their queues. */

static epb_lists *lists_of(const epb_grid *grid)
{
    return &epb.step.walk.lists[grid - epb_grids];
}

static epb_index number_of(place at)
{
    return (epb_index)(at.grid->first_node + at.y * at.grid->width + at.x);
}

static place place_of(const epb_grid *grid, epb_index number)
{
    int index = number - grid->first_node;
    return (place){grid, index / (int)grid->width, index % (int)grid->width};
}

static place beside(place at, int down, int right)
{
    return (place){at.grid, at.y + down, at.x + right};
}

static place within(epb_index grid, place at)
{
    return (place){grid == EPB_NONE ? NULL : &epb_grids[grid], at.y, at.x};
}

/* NULL outside a grid. */
static epb_node *node_at(place at)
{
    bool inside = at.grid && at.y >= 0 && at.x >= 0 && at.y < (int)at.grid->height && at.x < (int)at.grid->width;
    return inside ? &epb.step.walk.nodes[number_of(at)] : NULL;
}

static void push(epb_queue *queue, epb_index number)
{
    if (queue->count++)
        epb.step.walk.nodes[queue->last].next = number;
    else
        queue->first = number;
    queue->last = number;
}

static epb_index pop(epb_queue *queue)
{
    epb_index number = queue->first;
    queue->first = epb.step.walk.nodes[number].next;
    queue->count--;
    return number;
}

/* Coefficients. */

static float *value_at(place at)
{
    return &epb.values[at.grid->start + at.y * at.grid->pitch + at.x];
}

static float size_of(float value)
{
    return value < 0 ? -value : value;
}

/* Whether any coefficient under a node reaches the threshold. */
static bool is_significant(place at, float threshold)
{
    int depth = at.grid->depth;
    const epb_grid *band = at.grid - depth;
    for (int y = at.y << depth; y < (at.y + 1) << depth && y < (int)band->height; y++)
        for (int x = at.x << depth; x < (at.x + 1) << depth && x < (int)band->width; x++)
            if (size_of(*value_at((place){band, y, x})) >= threshold)
                return true;
    return false;
}

/* Multiply a band's coefficients by its gain, and give the sum of their squares. */
static double weigh(const epb_grid *band)
{
    double energy = 0;
    for (int x = 0; x < (int)band->width; x++) {
        double column = 0;
        for (int y = 0; y < (int)band->height; y++) {
            double value = *value_at((place){band, y, x}) *= band->gain;
            column += value * value;
        }
        energy += column;
    }
    return energy;
}

/* Contexts. */

static int headroom(const epb_grid *grid, int plane)
{
    int room = 22 + grid->strength - 2 * plane;
    return room < 0 ? 0 : room < EPB_HEADROOMS ? room : EPB_HEADROOMS - 1;
}

static int bin_of(int sum, const uint8_t *starts)
{
    int bin = 0;
    while (starts[bin] && starts[bin] <= sum)
        bin++;
    return bin;
}

static int near_bin(place at)
{
    static const uint8_t starts[] = {1, 2, 3, 5, 7, 9, 12, 15, 19, 25, 33, 44, 60, 85, 130, 0};
    return bin_of(node_at(at)->near_sum, starts);
}

static int far_bin(place at)
{
    static const uint8_t starts[] = {1, 2, 4, 6, 9, 15, 26, 0};
    return bin_of(node_at(at)->far_sum_and_sign & FAR_BITS, starts);
}

/* 0 unless it is a significant coefficient. */
static int sign_at(place at)
{
    const epb_node *node = node_at(at);
    return node ? !!(node->far_sum_and_sign & POSITIVE) - !!(node->far_sum_and_sign & NEGATIVE) : 0;
}

static int signs_around(place at, int down, int right)
{
    return 2 + sign_at(beside(at, -down, -right)) + sign_at(beside(at, down, right));
}

static void add_to_sums(place at, int near_amount, int far_amount)
{
    epb_node *node = node_at(at);
    if (node) {
        node->near_sum += near_amount;
        node->far_sum_and_sign += far_amount;
    }
}

/* Tell its neighbours and relatives that a node has turned significant. */
static void announce(place at)
{
    static const uint8_t aside[] = {4, 2, 7, 4, 5}, above[] = {4, 7, 2, 4, 4}; /* by orientation */
    for (int i = 0; i < 2; i++) {
        int way = 2 * i - 1;
        add_to_sums(beside(at, 0, way), aside[at.grid->orientation], 0);
        add_to_sums(beside(at, way, 0), above[at.grid->orientation], 0);
        add_to_sums(beside(at, way, -1), 1, 0);
        add_to_sums(beside(at, way, 1), 1, 0);
        add_to_sums(within(at.grid->twins[i], at), 0, 2);
        add_to_sums(within(at.grid->cousins[i], at), 0, 1);
    }
    add_to_sums(within(at.grid->finer, at), 0, 4);
}

/* The threshold has halved, so the sums double. */
static void age(const epb_grid *grid)
{
    epb_node *node = &epb.step.walk.nodes[grid->first_node];
    for (const epb_node *end = node + grid->height * grid->width; node < end; node++) {
        int near_sum = 2 * node->near_sum, far_sum = 2 * (node->far_sum_and_sign & FAR_BITS);
        node->near_sum = near_sum < MOST_NEAR ? near_sum : MOST_NEAR;
        node->far_sum_and_sign = (node->far_sum_and_sign & ~FAR_BITS) | (far_sum < MOST_FAR ? far_sum : MOST_FAR);
    }
}

/* Estimates: the size that the decoder holds for a coefficient. */

static float first_estimate(const epb_grid *grid, int plane, float threshold)
{
    return (1 + (float)epb_points[headroom(grid, plane)] / 256) * threshold;
}

/* The middle of the interval that holds an estimate, in thresholds. */
static double middle_of(float estimate, float threshold)
{
    return (double)(2 * (int64_t)(estimate / (2 * threshold)) + 1);
}

static bool is_in_upper_half(float size, double middle, float threshold)
{
    return (double)size >= middle * (double)threshold;
}

static float refined(float size, double middle, float threshold)
{
    return (float)((middle - 1 + is_in_upper_half(size, middle, threshold) + 0.47) * (double)threshold);
}

/* That of a significant coefficient, after the planes before this one. */
static float estimate_before(int this_plane, const epb_grid *grid, float size)
{
    float estimate = 0, threshold = (float)(1L << EPB_FIRST_PLANE);
    for (int plane = EPB_FIRST_PLANE; plane > this_plane; plane--, threshold /= 2) {
        if (estimate > 0)
            estimate = refined(size, middle_of(estimate, threshold), threshold);
        else if (size >= threshold)
            estimate = first_estimate(grid, plane, threshold);
    }
    return estimate;
}

/* The error stands still once the coder is past the payload's end. */
static void note_estimate(walk *w, double size, double before, double after)
{
    if (w->coder->at < w->coder->length)
        w->error += (size - after) * (size - after) - (size - before) * (size - before);
}

/* The three kinds of bit. */

static void write_bit(walk *w, bool bit, int first, int second, int limit)
{
    epb_write_bit(w->coder, bit, &epb.step.walk.weights[first], &epb.step.walk.weights[second], limit);
}

static bool write_significance(walk *w, place at, int situation)
{
    int depth = at.grid->depth < 2 ? at.grid->depth : 2, nearby = near_bin(at);
    int first = BY_SITUATION + 10 * (EPB_HEADROOMS * depth + headroom(at.grid, w->plane)) + 2 * situation;
    int second = BY_SUMS + 256 * (2 * depth + (at.grid->channel > 0)) + 16 * nearby + 2 * far_bin(at);
    bool significant = is_significant(at, w->threshold);
    write_bit(w, significant, first + (nearby > 2), second + (situation == 0), SUREST);
    return significant;
}

static void write_sign(walk *w, place at)
{
    const epb_grid *grid = at.grid;
    int slant = signs_around(at, 1, 1) - signs_around(at, 1, -1);
    int straight = 25 * grid->orientation + 5 * signs_around(at, 0, 1) + signs_around(at, 1, 0);
    int others = 25 * grid->orientation + 5 * signs_around(at, 0, 2) + signs_around(at, 2, 0);
    int twins = 9 * grid->channel + 4 + 3 * sign_at(within(grid->twins[0], at)) + sign_at(within(grid->twins[1], at));
    int first = BY_NEIGHBOURS + 3 * straight + (slant >= 0) + (slant > 0);
    float value = *value_at(at);
    write_bit(w, value < 0, first, grid->channel ? BY_TWINS + twins : BY_OTHERS + others, SUREST_DETAIL);
    node_at(at)->far_sum_and_sign |= value < 0 ? NEGATIVE : POSITIVE;
    note_estimate(w, size_of(value), 0, first_estimate(grid, w->plane, w->threshold));
}

static void write_refinement(walk *w, place at)
{
    float size = size_of(*value_at(at)), before = estimate_before(w->plane, at.grid, size);
    double middle = middle_of(before, w->threshold);
    int start = REFINEMENT + 48 * (middle == 3);
    bool upper = is_in_upper_half(size, middle, w->threshold);
    write_bit(w, upper, start + headroom(at.grid, w->plane), start + EPB_HEADROOMS + near_bin(at), SUREST_DETAIL);
    note_estimate(w, size, before, refined(size, middle, w->threshold));
}

/* A plane's passes. */

/* For a node that has just been listed: how many of its siblings are untested, itself included. */
static int siblings_left(place at)
{
    int columns = 1 + ((at.x | 1) < (int)at.grid->width), rows = 1 + ((at.y | 1) < (int)at.grid->height);
    return (rows - at.y % 2) * columns - at.x % 2;
}

static void list_children(place parent)
{
    for (int i = 0; i < 4; i++) {
        place child = {parent.grid - 1, 2 * parent.y + i / 2, 2 * parent.x + i % 2};
        if (node_at(child))
            push(&lists_of(child.grid)->untested, number_of(child));
    }
}

static void test_next(walk *w, const epb_grid *grid)
{
    epb_lists *lists = lists_of(grid);
    place at = place_of(grid, pop(&lists->untested));
    int siblings = lists->retests ? 0 : siblings_left(at);
    lists->retests -= lists->retests > 0;
    bool certain = siblings == 1 && !lists->satisfied;
    bool significant = certain || write_significance(w, at, lists->satisfied ? 1 : siblings);
    lists->satisfied = siblings > 1 && (lists->satisfied || significant);
    push(significant ? &lists->found : &lists->kept, number_of(at));
    if (!significant)
        return;
    if (grid->depth)
        list_children(at);
    else
        write_sign(w, at);
    announce(at);
}

/* Test a grid's nodes, and the children that they hand down, a batch at a time and the lowest first. */
static void sweep(walk *w, const epb_grid *top)
{
    const epb_grid *grid = top;
    while (grid <= top && !w->coder->finished) {
        const epb_lists *lists = lists_of(grid);
        int waiting = grid->depth ? (int)lists_of(grid - 1)->untested.count : 0;
        if (lists->untested.count && waiting < BATCH)
            test_next(w, grid);
        else
            grid += waiting ? -1 : 1;
    }
}

static void refine(walk *w, const epb_grid *band)
{
    epb_queue older = lists_of(band)->found;
    for (older.count = lists_of(band)->older; older.count && !w->coder->finished;)
        write_refinement(w, place_of(band, pop(&older)));
}

static void begin_plane(const epb_grid *grid)
{
    epb_lists *lists = lists_of(grid);
    lists->untested = lists->kept;
    lists->retests = lists->kept.count;
    lists->kept.count = 0;
    lists->older = lists->found.count;
    if (lists->found.count)
        age(grid);
}

/* Start the walk, with each band's root to test, and give the coefficients' energy. */
static double plant(void)
{
    double energy = 0;
    for (int i = 0; i < EPB_WEIGHTS; i++)
        epb.step.walk.weights[i] = 8192 * epb_priors[i];
    for (int i = 0; i < EPB_NODES; i++)
        epb.step.walk.nodes[i] = (epb_node){0, 0, 0};
    for (const epb_grid *grid = epb_grids; grid < epb_grids + EPB_GRIDS; grid++) {
        *lists_of(grid) = (epb_lists){.satisfied = false};
        if (grid->height == 1 && grid->width == 1)
            push(&lists_of(grid)->kept, grid->first_node);
        if (grid->depth == 0)
            energy += weigh(grid);
    }
    return energy;
}

float epb_walk(epb_coder *coder)
{
    walk w = {coder, EPB_FIRST_PLANE, (float)(1L << EPB_FIRST_PLANE), plant()};
    for (; w.plane >= LAST_PLANE && !coder->finished; w.plane--, w.threshold /= 2) {
        for (int i = 0; i < EPB_GRIDS; i++)
            begin_plane(&epb_grids[i]);
        for (int i = 0; i < EPB_GRIDS; i++)
            sweep(&w, &epb_grids[epb_order[i]]);
        for (int i = 0; i < EPB_GRIDS && epb_grids[epb_order[i]].depth == 0; i++)
            refine(&w, &epb_grids[epb_order[i]]);
    }
    epb_finish(coder);
    return (float)w.error;
}
