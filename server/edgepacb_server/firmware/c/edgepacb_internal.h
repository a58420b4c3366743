/* What the encoder's parts share. The terms are those of edgepacb's docs/reference/code-format.md. */

#ifndef EDGEPACB_INTERNAL_H
#define EDGEPACB_INTERNAL_H

/* The certificate is for exactly the reference's arithmetic: IEEE 754, with no wider steps and no fused ones. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("fp-contract=off")
#else
#pragma STDC FP_CONTRACT OFF
#endif

#include <float.h>
#include <limits.h>
#include <stdbool.h>

#include "edgepacb.h"

#if INT_MAX < 2147483647 || DBL_MANT_DIG != 53
#error "edgepacb needs a 32-bit processor with 64-bit doubles, such as a Cortex-M, an ESP32 or an RP2040"
#endif
#if defined(__FAST_MATH__) || FLT_EVAL_METHOD == 1 || FLT_EVAL_METHOD == 2
#error "edgepacb needs exact arithmetic: leave out -ffast-math and -Ofast, and on 32-bit x86 add -msse2 -mfpmath=sse"
#endif

#define EPB_AREA (EPB_HEIGHT * EPB_WIDTH)
#define EPB_COEFFICIENTS (EDGEPACB_CHANNELS * EPB_AREA)
#define EPB_WEIGHTS 3200
#define EPB_HEADROOMS 32
#define EPB_NONE ((epb_index)-1)

/* The policy's tables, which are in edgepacb_policy.c. */

/* One depth of a band's quadtree. The grid before it in the table is a depth lower. */
typedef struct {
    float gain;                            /* of its band */
    epb_index start, pitch;                /* where its band's coefficients are */
    epb_index first_node, height, width;   /* where its own nodes are */
    epb_index twins[2], cousins[2], finer; /* the related grids, or EPB_NONE */
    uint8_t depth, orientation, channel;
    int8_t strength;
} epb_grid;

/* A rectangle of the transform's coefficients, before a learned basis turns and sorts them. */
typedef struct {
    float gain;
    epb_index start, pitch, height, width;
} epb_band;

extern const epb_grid epb_grids[EPB_GRIDS];
extern const epb_index epb_order[EPB_GRIDS]; /* of the grids in each plane */
extern const int8_t epb_priors[EPB_WEIGHTS];
extern const uint8_t epb_points[EPB_HEADROOMS];
extern const double epb_centres[], epb_scales[];
extern const float epb_colour_axes[];
extern const float epb_cosines[], epb_window[]; /* the transform's factors over half a turn, and the joints' */
extern const epb_band epb_bands[];
extern const uint16_t epb_means[], epb_places[]; /* the means are the bits of float16s */
extern const uint8_t epb_turns[];                /* four bytes each: 12 bits for each coefficient, then the tangent */
extern const float epb_angles[];                 /* the cosine and the sine for each tangent from 0 */

/* The encoder's memory. */

typedef struct {
    epb_index next; /* in the one queue that holds it */
    uint8_t near_sum, far_sum_and_sign;
} epb_node;

typedef struct {
    epb_index first, last, count;
} epb_queue;

typedef struct {
    epb_queue untested, kept, found;
    epb_index retests; /* the nodes at the head of `untested` that an earlier plane has tested */
    epb_index older;   /* the nodes at the head of `found` that an earlier plane has found */
    bool satisfied;    /* an earlier sibling of the next untested node was significant */
} epb_lists;

typedef struct {
    float values[EPB_COEFFICIENTS]; /* the planes of samples, and then their coefficients */
    union {
        double means[EDGEPACB_CHANNELS];
        float spare[EPB_AREA > EPB_BASIS ? EPB_AREA : EPB_BASIS];
        struct {
            int32_t weights[EPB_WEIGHTS];
            epb_node nodes[EPB_NODES];
            epb_lists lists[EPB_GRIDS];
        } walk;
    } step; /* each step in turn has this */
} epb_memory;

extern epb_memory epb;

/* A range coder that keeps the first `length` bytes of its stream. */
typedef struct {
    uint8_t *payload;
    size_t length, at;
    uint64_t low, range;
    bool finished; /* no later bit can change those bytes */
} epb_coder;

epb_coder epb_start(uint8_t *payload, size_t length);
void epb_write_number(epb_coder *coder, int64_t number);
void epb_write_bit(epb_coder *coder, bool bit, int32_t *weight, int32_t *other_weight, int limit);
void epb_finish(epb_coder *coder);

/* The steps, in their order. */

/* Write the header and fill the planes. Give the size of the planes' unit in the frame, or 0 for a bad frame. */
double epb_load(const edgepacb_sample *frame, epb_coder *coder);

/* Turn the planes into coefficients. */
void epb_transform(void);

/* Write the coefficients until the payload is full. Give the sum of their squared errors at about that point. */
float epb_walk(epb_coder *coder);

#endif
